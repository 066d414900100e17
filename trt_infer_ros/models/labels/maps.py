"""TensorFlow's label maps: `item { id: 1 name: 'person' }`, on one line or several."""

import codecs
import re

_START = re.compile(r"(?:\s|#[^\n]*\n)*item\s*:?\s*\{")
_TOKEN = re.compile(
    r"""[\s,;]+|\#.*|(?P<close>\})|(?P<key>\w+)\s*(?:(?::\s*)?(?P<open>\{)|:\s*"""
    r"""(?:(?P<quoted>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|(?P<bare>[\w.+-]+)))"""
)
_FORM = "Write each class as: item { id: 1 name: 'person' }"


def is_label_map(text: str) -> bool:
    return bool(_START.match(text))


def read_label_map(text: str) -> list[tuple[str, str]]:
    """Each id, with its `display_name`, or else its `name`. Raises ValueError."""
    pairs = []
    depth = 0
    position = 0
    item: dict[str, str] = {}

    def fault(what: str) -> ValueError:
        line = text.count("\n", 0, position) + 1
        return ValueError(f"is a label map {what} at line {line}.\n{_FORM}")

    while position < len(text):
        token = _TOKEN.match(text, position)
        if not token or (depth == 0 and (token["close"] or token["key"] not in (None, "item"))):
            raise fault("that cannot be read")
        if token["open"]:
            depth += 1
        elif token["close"]:
            depth -= 1
        if token["close"] and depth == 0:
            name = item.get("display_name") or item.get("name")
            if "id" not in item or name is None:
                raise fault("with an item that lacks its id or its name")
            pairs.append((item["id"], name))
            item = {}
        elif depth == 1 and (token["quoted"] or token["bare"]):  # deeper ones are keypoints
            if token["key"] in item.keys() & {"id", "name", "display_name"}:
                raise fault(f"with a second {token['key']} in one item")
            try:
                item[token["key"]] = token["bare"] or _unescaped(token["quoted"][1:-1])
            except UnicodeError:
                raise fault("with a faulty escape") from None
        position = token.end()
    if depth:
        raise fault("that is cut short")
    return pairs


def _unescaped(text: str) -> str:
    """Protocol buffers write each byte of an accent as an octal escape."""
    return codecs.decode(text.encode(), "unicode_escape").encode("latin-1").decode()
