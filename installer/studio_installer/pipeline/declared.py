"""Adds to a goal what its project, its folders and its lock declare for this machine."""

from collections.abc import Sequence
from functools import partial

from studio_installer.inputs.requirements import RequirementsReader
from studio_installer.inputs.validation import validate_condition
from studio_installer.model.conditions import evaluate, facts_named
from studio_installer.model.errors import InputError
from studio_installer.model.facts import is_about_build
from studio_installer.model.goal import Goal, Observed
from studio_installer.model.inputs import Inputs
from studio_installer.model.project import Feature, Project, ProjectCase, StudioTable
from studio_installer.model.requirements import Requirement, Requirements
from studio_installer.model.torch import Build
from studio_installer.pipeline.lock_inputs import with_lock
from studio_installer.policy.drafting import facts_of
from studio_installer.policy.freezes import without_vendor_pins
from studio_installer.policy.goals import baseline_torch, with_existing_torch, with_selection
from studio_installer.policy.pythons import require_python_fits
from studio_installer.project.features import (
    backend_features,
    best_feature,
    features_for,
    features_named,
    require_compatible,
    require_known,
)
from studio_installer.project.requirements import (
    declared_requirements,
    project_inputs,
    python_limit,
    with_sources_of_folders,
)
from studio_installer.project.torch_indexes import with_torch_indexes_as_preferences
from studio_installer.util.run import Run


def with_declarations(goal: Goal, found: Observed, run: Run) -> Goal:
    """Returns the goal with its inputs complete. Raises if they exclude its Python."""
    project, request = goal.config.project, goal.request
    named = features_named(request.extras, request.dependency_groups)
    if named and project is None and goal.config.lock is None:
        raise InputError(f"{named[0]} needs a project.", "Name its folder with --project.")
    declared = _ProjectReader(project, goal, found, run).inputs(named) if project else Inputs()
    if goal.config.lock is None:
        inputs = goal.inputs.plus(declared)
    else:
        base = goal._replace(inputs=goal.inputs._replace(backend=declared.backend))
        declared = without_vendor_pins(declared, goal.tables)._replace(warnings=declared.warnings)
        inputs = with_lock(goal.config.lock, declared, _selected(base, found), found, run)
    inputs = with_sources_of_folders(inputs, _reader(goal, found, run))
    require_python_fits(inputs.pythons, goal)
    if inputs.lock is not None:
        # Its labels and its pins of torch's runtime are for this very machine.
        inputs = with_torch_indexes_as_preferences(inputs, goal.tables)
        return goal._replace(inputs=inputs._replace(preferred_variant=""))
    return goal._replace(inputs=_as_preferences(inputs, goal))


class _ProjectReader:
    """Chooses a project's features and cases for one machine, and reads their requirements."""

    def __init__(self, project: Project, goal: Goal, found: Observed, run: Run) -> None:
        self._project, self._table = project, project.table or StudioTable()
        self._goal, self._found = goal, found
        self._reader = partial(_reader, goal, found, run)
        self._targets = backend_features(project, goal.tables)

    def inputs(self, named: Sequence[Feature]) -> Inputs:
        project, table, request = self._project, self._table, self._goal.request
        self._require_sound(named)
        require_python_fits(python_limit(project), self._goal)
        # Naming the extra of a backend asks for that backend.
        target = next((self._targets[each] for each in named if each in self._targets), None)
        backend = target.backend if target and request.backend == "auto" else "auto"
        goal = _selected(
            self._goal._replace(inputs=self._goal.inputs._replace(backend=backend)), self._found
        )
        by_build = [
            case for case in table.cases if any(map(is_about_build, facts_named(case.when)))
        ]
        facts = facts_of(goal, _some_build(goal), {})
        cases = [
            case for case in table.cases if case not in by_build and evaluate(case.when, facts)
        ]
        features = self._features(named, cases, has_own_backend=target is not None)
        files = () if request.requirements else table.requirements
        inputs = self._files([*files, *(path for case in cases for path in case.requirements)])
        inputs = inputs._replace(
            backend=backend,
            verify=(*table.verify, *(line for case in cases for line in case.verify)),
            by_build=tuple((case.when, self._of_case(case)) for case in by_build),
        )
        return self._with_backend_feature(inputs, features, goal)

    def _require_sound(self, named: Sequence[Feature]) -> None:
        """Checks the whole table on every machine, so that its author sees each mistake."""
        project, table = self._project, self._table
        features = [] if self._goal.config.lock else list(named)
        features += features_named(table.extras, table.groups)
        for case in table.cases:
            features += features_named(case.extras, case.groups)
        checkable = (each for each in features if each.kind == "group" or not project.is_dynamic)
        require_known(checkable, project.features, project.file)
        for number, case in enumerate(table.cases, 1):
            where = f"{project.file}: case #{number}"
            validate_condition(case.when, self._goal.tables, where)
            if case.verify and any(map(is_about_build, facts_named(case.when))):
                message = f"{where}: `verify` cannot depend on torch's version or variant."
                raise InputError(message, "Go by `backend`, or write a [[smoke]] in `rules`.")

    def _features(
        self, named: Sequence[Feature], cases: Sequence[ProjectCase], *, has_own_backend: bool
    ) -> list[Feature]:
        request, table = self._goal.request, self._table
        extras = () if request.extras else table.extras
        groups = () if request.dependency_groups else table.groups
        features = list(features_named(extras, groups))
        features += [each for case in cases for each in features_named(case.extras, case.groups)]
        if not (request.dependency_groups or table.groups):
            defaults = features_named((), self._project.uv.default_groups)
            features += [each for each in defaults if each not in self._targets]
        if has_own_backend:
            features = [each for each in features if each not in self._targets]
        return list(dict.fromkeys([*named, *features]))

    def _with_backend_feature(self, inputs: Inputs, features: list[Feature], goal: Goal) -> Inputs:
        """Adds the project's requirements, with the feature of this backend unless one is named."""
        project, targets = self._project, self._targets

        def with_features(*more: Feature) -> Inputs:
            chosen = [*features, *more]
            require_compatible(chosen, project)
            variant = next((targets[each].variant for each in chosen if each in targets), "")
            own = project_inputs(project, chosen, self._reader())
            return own._replace(preferred_variant=variant).plus(inputs)

        if not targets or goal.selection is None or not targets.keys().isdisjoint(features):
            return with_features()
        fitting = features_for(goal.selection.backend, targets, goal.tables)
        if not fitting:
            return with_features().plus(self._common_to_backends(goal.selection.backend))
        options = {feature: with_features(feature) for feature in fitting}
        goals = {
            feature: _selected(
                goal._replace(inputs=_as_preferences(goal.inputs.plus(each), goal)), self._found
            )
            for feature, each in options.items()
        }
        earlier = goal.baseline.inputs.features if goal.baseline else ()
        return options[best_feature(goals, targets, earlier)]

    def _common_to_backends(self, backend: str) -> Inputs:
        """Returns what all backends' features ask for, at any version, for a backend with none."""
        project = self._project._replace(dependencies=())
        names = [
            {
                item.name
                for item in declared_requirements(project, [each], self._reader())[0]
                if not item.url
            }
            for each in self._targets
        ]
        common = set.intersection(*filter(None, names), set().union(*names))
        wanted = sorted(name for name in common if not self._goal.tables.is_runtime_package(name))
        origin = f"{project.file}, for every backend"
        listed = ", ".join(feature.name for feature in self._targets)
        return Inputs(
            requirements=Requirements(tuple(Requirement(name, origin) for name in wanted)),
            warnings=(f"{project.file} has no extra for {backend}, only {listed}.",),
        )

    def _files(self, paths: Sequence[str]) -> Inputs:
        reader = self._reader()
        install = reader.read(paths)
        return Inputs(
            requirements=Requirements(install, tuple(reader.constraints)),
            sources=reader.sources,
            warnings=tuple(reader.warnings),
        )

    def _of_case(self, case: ProjectCase) -> Requirements:
        project = self._project._replace(
            dependencies=(), is_package=False, has_unbuilt_commands=False
        )
        features = features_named(case.extras, case.groups)
        install = project_inputs(project, features, self._reader()).requirements.install
        inputs = Inputs(Requirements(install)).plus(self._files(case.requirements))
        return without_vendor_pins(inputs, self._goal.tables).requirements


def _reader(goal: Goal, found: Observed, run: Run) -> RequirementsReader:
    state = found.saved.state
    installed = state.resolution.plan.requirements.all if state else ()
    return RequirementsReader(goal.host, run.environ, installed)


def _as_preferences(inputs: Inputs, goal: Goal) -> Inputs:
    return without_vendor_pins(with_torch_indexes_as_preferences(inputs, goal.tables), goal.tables)


def _selected(goal: Goal, found: Observed) -> Goal:
    """Returns the goal with its backend, which stays the venv's own on a login node."""
    goal = with_selection(goal._replace(inputs=without_vendor_pins(goal.inputs, goal.tables)))
    return with_existing_torch(goal, baseline_torch(goal, found.saved.state))


def _some_build(goal: Goal) -> Build | None:
    """Returns a build of the goal's backend, for conditions that ask no more of it."""
    return Build(goal.selection.backend, "", "") if goal.selection else None
