"""Names that cannot identify a patient.

Text typed at a scanner can spell a name or a date in any way, so only listed MR terms are kept.
"""

import re
from collections.abc import Iterable

_TERM_PATTERN = re.compile(
    r"""(
    t[12](w|rho|star)?|pdw?|[234]d|b\d{1,2}00|b0
    |mp2?rage|[fm]?spgr|bravo|flash|vibe|space|cube|flair|stir|dixon|haste|ciss|fiesta|s?sfp|trufi
    |[tf]se|[tf]fe|[tf]fl|gre|epi|ep2d|se|ir|dir|psir|tirm|swi|swan|qsm|tof|mra|mrv|mip|mpr|mt
    |bold|fmri|rsfmri|rest|task|sbref|moco|dwi|dti|diff|diffusion|adc|fa|trace|tracew
    |asl|pc?asl|m0|perf|perfusion|dce|dsc|cine|fieldmap|field|map|mapping|b1|noise
    |mag|phase|real|imag|echo|multiecho|inv[12]|uni|water|fat|fs|pre|post|contrast
    |localizer|scout|survey|ax|axial|tra|transverse|cor|coronal|sag|sagittal|oblique|iso|ap|pa|lr|rl
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD_PATTERN = re.compile(r"[^\W_]+")


def extract_safe_terms(text: str, identifiers: Iterable[object]) -> str:
    """Join the MR terms in `text` by "_", omitting any that is a word of the `identifiers`."""
    identifying_words = set(_WORD_PATTERN.findall(" ".join(map(str, identifiers)).casefold()))
    return "_".join(
        word
        for word in _WORD_PATTERN.findall(text)
        if _TERM_PATTERN.fullmatch(word) and word.casefold() not in identifying_words
    )
