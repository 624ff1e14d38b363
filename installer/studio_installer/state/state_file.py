"""Reads and writes `.studio/state.json`, and the `previous.json` that `rollback` restores."""

from collections.abc import Callable

from studio_installer.model.state import Generation, Resolution, State
from studio_installer.state.migrations import migrate_generation, migrate_state
from studio_installer.state.saved_resolution import after_loading, for_saving
from studio_installer.util import schema
from studio_installer.util.envelope import unwrap, wrap
from studio_installer.util.fields import Fields

STATE_FORMAT = 3


def write_state(state: State) -> bytes:
    """Returns the content of a venv's state file."""
    return wrap(schema.dump(_map_resolution(state, for_saving)), STATE_FORMAT)


def read_state(raw: bytes, where: object) -> State:
    """Reads a state file of any released format. Raises MalformedError if it is damaged."""
    version, data = unwrap(raw, STATE_FORMAT, where)
    return _map_resolution(schema.load_stored(State, migrate_state(data, version)), after_loading)


def read_prefix(raw: bytes, where: object) -> str:
    """Reads only the venv's saved path from a state file."""
    return Fields(unwrap(raw, STATE_FORMAT, where).data).required("prefix", str)


def write_generation(generation: Generation) -> bytes:
    """Returns the content of `previous.json`, from which `rollback` restores the venv."""
    if generation.state is not None:
        generation = generation._replace(state=_map_resolution(generation.state, for_saving))
    return wrap(schema.dump(generation), STATE_FORMAT)


def read_generation(raw: bytes, where: object) -> Generation:
    """Reads a generation of any released format. Raises MalformedError if it is damaged."""
    version, data = unwrap(raw, STATE_FORMAT, where)
    generation = schema.load_stored(Generation, migrate_generation(data, version))
    if generation.state is None:
        return generation
    return generation._replace(state=_map_resolution(generation.state, after_loading))


def _map_resolution(state: State, change: Callable[[Resolution], Resolution]) -> State:
    return state._replace(resolution=change(state.resolution))
