"""Secrets that are known by their value, since nothing in their shape gives them away.

They are the values of secret-sounding variables, and whatever `${NAME}` put into an address. Any
text may come to hold one, so this module remembers them for as long as the process lives. It is
the only state in this layer, and it only ever grows.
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
"""What is shown in place of each value, in any text."""
_in_addresses: dict[tuple[str, str], str] = {}
"""What is shown and stored in place of each value, in the addresses of a host."""
_typed: dict[str, str] = {}
"""Secrets from the command line, by the name that stands for them."""


def sounds_secret(name: str) -> bool:
    """Whether the name of a variable or an option says that its value is a secret."""
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_TOKENIZERS.search(name)


def is_secret_argument(option: str, value: str) -> bool:
    """Whether an option's argument is a secret. That of `--metric-key` is only a word."""
    is_any_key = not sounds_secret(re.sub(r"(?i)(?<!api|ess|ate)[_-]key$", "", option))
    return could_be_secret(value) and (not is_any_key or _looks_like_token(value))


def could_be_secret(value: str) -> bool:
    """Whether a value is neither too short for a secret, nor the path of a file that has one."""
    return len(value) >= _SHORTEST and not re.match(r"[~.]*[/\\]|\w:[/\\]", value)


def note_variables(variables: Mapping[str, str]) -> None:
    """Remembers the values of those variables whose names sound secret."""
    for name, value in variables.items():
        if could_be_secret(value) and sounds_secret(name):
            _anywhere[value] = f"${{{name}}}"
            if _looks_like_token(value) and PLACEHOLDER.fullmatch(_anywhere[value]):
                _in_addresses.setdefault((_ANY_HOST, value), _anywhere[value])


def note_typed(name: str, value: str) -> None:
    """Remembers a secret that the user typed, for which `${name}` stands from now on."""
    _typed[name] = value
    _anywhere[value] = f"${{{name}}}"


def value_of(name: str, environ: Mapping[str, str]) -> str | None:
    """Returns the secret that was typed for a name, or else its variable."""
    return _typed.get(name) or environ.get(name)


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Replaces each `${NAME}` that is set, and remembers the values that land in an address."""
    if "${" not in text:
        return text
    return re.sub(r"\S+", lambda word: _expand_word(word[0], environ), text)


def unset_variable(url: str) -> str | None:
    """Returns a variable that an address still names. Its user and password can do without."""
    match = PLACEHOLDER.search(re.sub(r"(?<=://)[^/]*@", "", url))
    return match[1] if match else None


def with_placeholders(text: str) -> str:
    """Puts `${NAME}` back wherever its value stands in an address."""
    return _ADDRESS.sub(lambda url: _contracted(url[0]), text) if _in_addresses else text


def masked(text: str) -> str:
    """Replaces each known secret, wherever it stands."""
    for value in sorted(_anywhere, key=len, reverse=True):
        text = text.replace(value, _anywhere[value])
    return text


def _expand_word(word: str, environ: Mapping[str, str]) -> str:
    values = {name: value for name in PLACEHOLDER.findall(word) if (value := environ.get(name))}
    expanded = PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), word)
    address = _ADDRESS.search(expanded)
    if address is None:
        return expanded
    outside_userinfo = PLACEHOLDER.findall(re.sub(r"(?<=://)[^/]*@", "", word))
    for name, value in values.items():
        for secret, stand_in in _parts_of(value, f"${{{name}}}"):
            is_token = _looks_like_token(secret)
            # A user's name may be in the path by chance, where a colleague's would be wrong.
            if not is_token and name not in outside_userinfo:
                continue
            _in_addresses[_ANY_HOST if is_token else host_of(address[0]), secret] = stand_in
            if is_token:
                _anywhere[secret] = stand_in
    return _without_dot_segments(expanded) if word.startswith("${") else expanded


def _parts_of(value: str, placeholder: str) -> Iterator[tuple[str, str]]:
    """Yields what to replace of a value, each with what stands for it.

    If the value is a whole address, its index may link to files beside it. Those are stored by
    their path from there, such as `${INDEX}/../files`.
    """
    address = _ADDRESS.search(value)
    if address is None:
        yield value, placeholder
        return
    url = re.sub(r"(?<=://)[^/]*@", "", address[0]).rstrip("/")
    yield from ((part, HIDDEN) for part in re.split(r"[/?&=@]", url)[3:] if _looks_like_token(part))
    if value.strip().removeprefix("git+") == address[0]:
        yield url, placeholder
        while url.count("/") > 3 and "?" not in url:
            url, placeholder = url.rpartition("/")[0], f"{placeholder}/.."
            yield url, placeholder


def _without_dot_segments(url: str) -> str:
    url = re.sub(r"(?<=[^:/])//", "/", url)
    while (shorter := re.sub(r"/[^/]+/\.\.(?=/|$)", "", url, count=1)) != url:
        url = shorter
    return url


def _contracted(url: str) -> str:
    hosts = (_ANY_HOST, host_of(url))
    stand_ins = {
        value: text for (host, value), text in _in_addresses.copy().items() if host in hosts
    }
    values = sorted((value for value in stand_ins if value in url), key=len, reverse=True)
    if not values:
        return url
    # A short value counts only as a whole word, and a placeholder stays as it is.
    words = (
        re.escape(value)
        if _looks_like_token(value)
        else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
        for value in values
    )
    pattern = "|".join([PLACEHOLDER.pattern, *words])
    return re.sub(pattern, lambda match: stand_ins.get(match[0], match[0]), url)


def _looks_like_token(value: str) -> bool:
    """Whether a value is too odd to be a word, a version or a file that other text could name."""
    is_mixed = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return len(value) >= 12 and bool(is_mixed) and not re.search(r"://|\d\.\d", value)
