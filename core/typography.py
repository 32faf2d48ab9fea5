"""Undoes what editors do to typed characters, so that two copies of an answer compare as equal."""

import unicodedata

_KEYBOARD_FORMS = {
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    0x2026: "...",
    **dict.fromkeys([0xAD, 0x200B, 0xFEFF], ""),  # Invisible.
    **{code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)},  # Full-width forms.
}


def without_typography(text: str) -> str:
    """Gives curly quotes, dashes and full-width characters their ASCII forms, and composes accents.

    Unicode's NFKC would leave the quotes, and turn two squared into 22.
    """
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_KEYBOARD_FORMS)
