"""The dock widgets. They show the session and hold no mathematics."""
