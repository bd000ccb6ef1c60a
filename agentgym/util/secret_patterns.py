"""Telling keys and passwords from other data, by their names and by where they stand."""

import functools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

MARKER = re.compile(r"REDACTED\((\w+)\)")
VARIABLE = re.compile(r"\$\{(\w+)\}")

_SERVICES = (
    "openai|anthropic|azure|aws|google|gemini|groq|mistral|openrouter|together|hf|hub|wandb"
    "|github|gitlab|slack|serper|serpapi|brave|bing|tavily"
)
_ALWAYS = re.compile(
    r"(password|passwd|passphrase|api_?keys?|authori[sz]ation|credentials?|_pass"
    r"|(^|_)(auth|cookie|bearer|pwd)"
    r"|(access|secret|private|subscription|auth|licen[cs]e|app|account|master)_?key"
    r"|(api|access|auth|refresh|bearer|session|bot|private|secret)_?token"
    r"|(api|app|client|consumer|db|jwt|shared|webhook)_?secret"
    rf"|(^|_)({_SERVICES})_(key|token|secret))$"
)
_MAYBE = re.compile(r"(key|token|secrets?|passcode|(^|_)(pass|pw|pat|sig|signature))$")
_NEVER = re.compile(
    r"(^|_)(answer|sort|cache|public|primary|foreign|column|group|idempotency)_key$"
    r"|(^|_)(eos|bos|pad|unk|sep|cls|mask|stop|start|end|image|special|page|next)_token$|_per_pass$"
    r"|^_*(no|use|has|ask|show|needs?|requires?|enable|disable|skip)_"
)
_CHOICE = re.compile(r"(?i)none|null|true|false|yes|no|on|off|empty|optional|basic|bearer|oauth2?")
_PLAIN_WORDS = re.compile(
    r"[A-Za-z][a-z]{0,13}\d{0,2}([_.+]?[A-Z][a-z]{2,13}|[_.][a-z]{0,14}\d{0,2})*|[\d.:-]+"
)
_FILE_OR_ID = re.compile(r"[\w./~-]+\.(json|pem|key|txt|ya?ml|env|py:\w+)|\w+/[\w-]+-v\d+|/[a-z/]+")
_ISSUED = re.compile(
    r"(?<![\w-])(?:sk-(?!learn)|(?:gh[opsu]|github_pat|hf|gsk|[sr]k_live)_(?=[a-zA-Z0-9]{20})"
    r"|glpat-|xox[abps]-|tvly-|AKIA|AIza)[\w-]{16,}"
)
_RANDOM = re.compile(r"(?=[a-zA-Z]{0,200}\d[a-zA-Z\d]{0,200}?[a-zA-Z]\d)[a-zA-Z\d]{12}")
_SCHEME = re.compile(r"(?i)(bearer|basic|token|api-?key) +")
# A password may hold a bare `@` or `/`, so it ends at the last `@`. After http, `:80/` is a port.
_USERINFO = re.compile(
    r"""(?:(?P<web>https?|wss?)|(?<!http)(?<!https)(?<!ws)(?<!wss))://"""
    r"""(?P<user>[^\s/:?#"'<>]{0,200})"""
    r"""(?::(?(web)(?!\d+[/?#,]))(?P<password>(?:(?!://)[^\s"]){0,500}))?@(?=[\w\[/])"""
)
_DRIVER_LOGINS = (
    re.compile(r"\w{1,64}:(\S{1,500})@(?:tcp|unix)\("),  # Go's MySQL
    re.compile(r"jdbc:oracle:\w{1,20}:\w{1,128}/(\S{1,500})@"),
)
_HEADER_LINE = re.compile(r"(?:\w{1,40}-){1,5}\w{1,40}: ?\S|Authorization:")
_NAMED = re.compile(r"""(?<![\w.-])([\w.-]{1,80})(?:=|["']: ?(?=["']))""")
_VALUE = re.compile(
    r""""([^"\n]{1,4000})"|'([^'\n]{1,4000})'|([^\s&;#"'<>]{0,4000}[^\s&;#"'<>.,:)\]}])"""
)
_FLAG_OR_HEADER = re.compile(r"(?<![\w-])(?:--?([\w-]{1,80}) +(?!-)|([\w-]{1,80}): *(?!/))")
_ARGUMENT = re.compile(r"""["']?((?:(?i:bearer|basic|token) )?[^\s"']{1,4000})""")
_LOGIN = re.compile(r"""(?:^|\s)(?:-u|--user)[ =]["']?[^\s:]{1,200}:([^\s"']+)""")
_BEARER = re.compile(r"\b(?:Bearer|Basic) ([\w.~+/=-]{8,4000}[\w=])")

Place = Literal["setting", "header", "variable", "command", "error", "output"]
_PLAIN_HEADERS = re.compile(r"(?i)accept|content-|user-agent|.*(referer|title|version|beta)$")


class Secret(NamedTuple):
    start: int
    end: int
    name: str


def find_secrets(name: str, text: str, place: Place = "setting") -> list[Secret]:
    """The parts of a value that are secret, in order. They do not overlap."""
    if place not in ("error", "output") and is_secret(name, text, place):
        return [_without_scheme(text, 0, len(text), name)]
    found: list[Secret] = []
    for secret in sorted(_parts(name, text, place), key=lambda each: (each.start, -each.end)):
        is_new = not found or secret.start >= found[-1].end
        if is_new and not _is_reference(text[secret.start : secret.end]):
            found.append(secret)
    return found


def is_secret(name: str, value: str, place: Place = "setting") -> bool:
    if not value.strip() or _is_reference(value) or _FILE_OR_ID.fullmatch(value):
        return False
    words, value = _words(name), _SCHEME.sub("", value.strip(), 1)
    if _NEVER.search(words) or _CHOICE.fullmatch(value):
        return False
    if _ALWAYS.search(words):
        return True
    if "://" in value:
        return False
    if place == "header":
        return len(value) >= 6 and not _PLAIN_HEADERS.match(name)
    if not _MAYBE.search(words):
        return place == "variable" and "/" not in value and bool(_RANDOM.search(value))
    if place in ("variable", "command") or words == "token":
        return len(value) >= 6 and " " not in value
    if words in ("secret", "secrets"):  # A game's, unless it is random.
        return " " not in value and bool(_RANDOM.search(value))
    return _could_be_a_key(value)


def has_secret_name(name: str) -> bool:
    words = _words(name)
    return bool(_ALWAYS.search(words) or _MAYBE.search(words)) and not _NEVER.search(words)


def is_distinctive(value: str) -> bool:
    """Whether it can be looked for in any text. A password such as `postgres` is also a word."""
    if value.isdigit() or re.fullmatch(r"[A-Za-z][a-z_ -]*|[A-Z]+", value):
        return len(value) >= 12
    return len(value) >= 6


def _parts(name: str, text: str, place: Place) -> Iterator[Secret]:
    for found in _USERINFO.finditer(text):
        if found["password"]:
            yield Secret(*found.span("password"), "password")
        if _RANDOM.search(found["user"]) or (
            not found["password"] and _could_be_a_key(found["user"])
        ):
            yield Secret(*found.span("user"), "token")
    for login in filter(None, (pattern.match(text) for pattern in _DRIVER_LOGINS)):
        yield Secret(*login.span(1), "password")
    within: Place = "command" if place == "command" else "setting"
    for named in _NAMED.finditer(text):
        key, in_query = named[1].lstrip("-"), text.endswith(("?", "&"), 0, named.start())
        is_named = has_secret_name(key) or (in_query and key.lower() in ("appid", "jwt"))
        if in_query and key == "code":  # Azure Functions' key, or any short code.
            is_named = bool(_RANDOM.search(text[named.end() : named.end() + 60].partition("&")[0]))
        is_sought = is_named and (in_query or place != "output" or key != named[1])
        value = _VALUE.match(text, named.end()) if is_sought else None
        if (
            value
            and (group := value.lastindex)
            and (in_query or is_secret(key, value[group], within))
        ):
            yield _without_scheme(text, *value.span(group), key)
    for found in _ISSUED.finditer(text):
        yield Secret(*found.span(), name)
    for found in _BEARER.finditer(text):
        if _could_be_a_key(found[1]):
            yield Secret(*found.span(1), "token")
    if place in ("command", "error") or _HEADER_LINE.match(text):
        for named in _FLAG_OR_HEADER.finditer(text):
            key = named[1] or named[2]
            if has_secret_name(key) and (value := _ARGUMENT.match(text, named.end())):
                is_prose = place == "error" and re.fullmatch(r"[A-Za-z][a-z-]{0,15}\W?", value[1])
                if is_secret(key, value[1], within) and not is_prose:
                    yield _without_scheme(text, *value.span(1), key)
        for found in _LOGIN.finditer(text):
            yield Secret(*found.span(1), "password")


def _without_scheme(text: str, start: int, end: int, name: str) -> Secret:
    scheme = _SCHEME.match(text, start, end)
    return Secret(scheme.end() if scheme else start, end, name)


def _could_be_a_key(value: str) -> bool:
    """Not the name of a column, of a key on a keyboard or of a special token."""
    if not re.fullmatch(r"[^\s<>|\[\]]{11,}|sk-\S+", value):
        return False
    return len(value) > 40 or not _PLAIN_WORDS.fullmatch(value)


def _is_reference(value: str) -> bool:
    return "REDACTED" in value or "${" in value


@functools.lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name[-80:]).lower().rstrip("_0123456789")
