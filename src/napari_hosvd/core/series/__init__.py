"""What both methods need to know about the non-spatial axes of an image."""
