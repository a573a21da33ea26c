"""The lines of a .zmx file: a keyword, and the words after it."""

from ..lens import MOST_SURFACES

Records = dict[str, list[str]]

_NUMBERED = "PARM", "XDAT", "WAVM"


def split_records(text: str) -> tuple[Records, list[Records]]:
    """Return the records of the header, and of each surface. Those that are numbered have keys such as ``PARM 2``."""
    parts: list[Records] = [{}]
    for keyword, *words in filter(None, map(str.split, text.upper().splitlines())):
        if keyword == "SURF":
            if words[:1] != [str(len(parts) - 1)] or len(parts) > MOST_SURFACES + 2:
                raise ValueError(
                    f"SURF {' '.join(words)} stands where surface {len(parts) - 1} should; "
                    f"number the surfaces in order, from 0 to at most {MOST_SURFACES + 1}"
                )
            parts.append({})
        elif keyword in _NUMBERED and words:
            parts[-1][f"{keyword} {words[0]}"] = words[1:]
        elif keyword == "GCAT":
            parts[0].setdefault(keyword, []).extend(words)
        else:
            parts[-1][keyword] = words
    return parts[0], parts[1:]


def word(records: Records, keyword: str, place: int = 0, default: str = "") -> str:
    """Return one of the words after a keyword."""
    return "".join(records.get(keyword, [])[place : place + 1]) or default


def number(records: Records, keyword: str, place: int = 0, default: float | None = None) -> float:
    """Return one of the numbers after a keyword, which must be there unless it has a default."""
    if not (found := word(records, keyword, place)) and default is not None:
        return default
    try:
        return float(found.replace(",", "."))
    except ValueError:
        state = f"is {' '.join(records[keyword])!r}" if keyword in records else "is missing"
        raise ValueError(f"its {keyword} {state}; check that the file is whole") from None


def is_automatic(records: Records) -> bool:
    """Tell whether Zemax worked out a surface's semi-diameter, as the least that passes the file's rays."""
    return word(records, "DIAM", 1) == "0"
