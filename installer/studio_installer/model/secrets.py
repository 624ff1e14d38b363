"""Tracks secrets by their value, for those that no pattern could recognise.

They are the values of variables whose names sound secret, and the values that `${NAME}` put into a
URL. Any text may later contain one, so this module remembers them until the process ends. This is
the only state in this layer, and it only grows.
"""

import re
from collections.abc import Iterator, Mapping

from studio_installer.model.urls import host_of

HIDDEN = "****"
PLACEHOLDER = re.compile(r"\$\{([A-Z0-9_]+)\}")
_ADDRESS = re.compile(r"https?://[^\s'\"<>]+|ssh://[^\s'\"<>]+")
_SECRET_NAME = re.compile(
    r"(?i)(^|[_-])(\w*token|secret|pass(word|wd|phrase)?|(api|access|private)?key|credentials?|pat)"
    r"($|[_-])"
)
# Trainers have options and variables for the special tokens of a tokenizer.
_ABOUT_TOKENIZERS = re.compile(r"(?i)(^|[_-])(pad|eos|bos|unk|sep|cls|mask|stop|max|per)[_-]")
# A shorter value would turn up in other text by chance.
_SHORTEST = 8
_ANY_HOST = ""

_anywhere: dict[str, str] = {}
"""For each secret value, the text that is shown instead, wherever the value appears."""
_in_addresses: dict[tuple[str, str], str] = {}
"""For each host and value, the text that is shown and stored instead in that host's URLs."""
_typed: dict[str, str] = {}
"""Secrets from the command line, by the name of their placeholder."""


def sounds_secret(name: str) -> bool:
    """Whether the name of a variable or an option suggests that its value is a secret."""
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_TOKENIZERS.search(name)


def is_secret_argument(option: str, value: str) -> bool:
    """Whether the argument of an option that sounds secret really is a secret.

    For an option like `--metric-key`, the argument must also look like a token.
    """
    is_any_key = not sounds_secret(re.sub(r"(?i)(?<!api|ess|ate)[_-]key$", "", option))
    return could_be_secret(value) and (not is_any_key or _looks_like_token(value))


def could_be_secret(value: str) -> bool:
    """Whether a value is long enough to be a secret, and does not look like a path."""
    return len(value) >= _SHORTEST and not re.match(r"[~.]*[/\\]|\w:[/\\]", value)


def note_variables(variables: Mapping[str, str]) -> None:
    """Remembers the values of those variables whose names sound secret."""
    for name, value in variables.items():
        if could_be_secret(value) and sounds_secret(name):
            _anywhere[value] = f"${{{name}}}"
            if _looks_like_token(value) and PLACEHOLDER.fullmatch(_anywhere[value]):
                _in_addresses.setdefault((_ANY_HOST, value), _anywhere[value])


def note_typed(name: str, value: str) -> None:
    """Remembers a secret that the user typed, so that it is shown as `${name}`."""
    _typed[name] = value
    _anywhere[value] = f"${{{name}}}"


def value_of(name: str, environ: Mapping[str, str]) -> str | None:
    """Returns the secret that was typed for a name, or else that environment variable."""
    return _typed.get(name) or environ.get(name)


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Expands each `${NAME}` that is set, and remembers the values that end up in a URL."""
    if "${" not in text:
        return text
    return re.sub(r"\S+", lambda word: _expand_word(word[0], environ), text)


def unset_variable(url: str) -> str | None:
    """Returns the first variable that is still unexpanded in a URL, if any.

    Variables in the user name and the password are ignored, as the URL may work without them.
    """
    match = PLACEHOLDER.search(re.sub(r"(?<=://)[^/]*@", "", url))
    return match[1] if match else None


def with_placeholders(text: str) -> str:
    """Puts `${NAME}` back wherever its value appears in a URL."""
    return _ADDRESS.sub(lambda url: _url_with_placeholders(url[0]), text) if _in_addresses else text


def masked(text: str) -> str:
    """Replaces each known secret with its placeholder, wherever it appears."""
    for value in sorted(_anywhere, key=len, reverse=True):
        text = text.replace(value, _anywhere[value])
    return text


def _expand_word(word: str, environ: Mapping[str, str]) -> str:
    values = {name: environ[name] for name in PLACEHOLDER.findall(word) if environ.get(name)}
    expanded = PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), word)
    address = _ADDRESS.search(expanded)
    if address is None:
        return expanded
    outside_userinfo = PLACEHOLDER.findall(re.sub(r"(?<=://)[^/]*@", "", word))
    for name, value in values.items():
        for secret, stand_in in _parts_of(value, f"${{{name}}}"):
            is_token = _looks_like_token(secret)
            # A login name may also be in the path by chance. A placeholder there would expand to
            # the wrong path for another user.
            if not is_token and name not in outside_userinfo:
                continue
            _in_addresses[_ANY_HOST if is_token else host_of(address[0]), secret] = stand_in
            if is_token:
                _anywhere[secret] = stand_in
    return _without_dot_segments(expanded) if word.startswith("${") else expanded


def _parts_of(value: str, placeholder: str) -> Iterator[tuple[str, str]]:
    """Yields the parts of a variable's value to hide, each with its replacement.

    If the value is an entire URL, that index may link to files outside its own path. Such links are
    stored relative to the variable, as in `${INDEX}/../files`.
    """
    address = _ADDRESS.search(value)
    if address is None:
        yield value, placeholder
        return
    url = re.sub(r"(?<=://)[^/]*@", "", address[0]).rstrip("/")
    parts_after_host = re.split(r"[/?&=@]", url)[3:]
    for part in parts_after_host:
        if _looks_like_token(part):
            yield part, HIDDEN
    if value.strip().removeprefix("git+") == address[0]:
        yield url, placeholder
        while url.count("/") > 3 and "?" not in url:
            url = url.rpartition("/")[0]
            placeholder = f"{placeholder}/.."
            yield url, placeholder


def _without_dot_segments(url: str) -> str:
    url = re.sub(r"(?<=[^:/])//", "/", url)
    while (shorter := re.sub(r"/[^/]+/\.\.(?=/|$)", "", url, count=1)) != url:
        url = shorter
    return url


def _url_with_placeholders(url: str) -> str:
    hosts = (_ANY_HOST, host_of(url))
    stand_ins = {
        value: text for (host, value), text in _in_addresses.copy().items() if host in hosts
    }
    values = sorted((value for value in stand_ins if value in url), key=len, reverse=True)
    if not values:
        return url
    # Existing placeholders match first, so that nothing inside them is replaced.
    alternatives = [PLACEHOLDER.pattern]
    for value in values:
        if _looks_like_token(value):
            alternatives.append(re.escape(value))
        else:
            # An ordinary value is replaced only where it is an entire word.
            alternatives.append(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])")
    pattern = "|".join(alternatives)
    return re.sub(pattern, lambda match: stand_ins.get(match[0], match[0]), url)


def _looks_like_token(value: str) -> bool:
    """Whether a value looks too random to be an ordinary word, a version or a file name."""
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return len(value) >= 12 and bool(is_mixed) and not re.search(r"://|\d\.\d", value)
