"""The page's files, which come with the package."""

from pathlib import Path

FOLDER = Path(__file__).with_name("static")
CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def text_of(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def names() -> list[str]:
    """Name the styles, scripts and pictures."""
    return sorted(str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*") if path.suffix in CONTENT_TYPES)
