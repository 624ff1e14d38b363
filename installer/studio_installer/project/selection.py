"""Chooses a project's extras, groups and cases for one machine, and reads their requirements."""

from collections.abc import Callable, Sequence

from studio_installer.model.conditions import evaluate, facts_named
from studio_installer.model.errors import InputError
from studio_installer.model.facts import is_about_build
from studio_installer.model.goal import CurrentState, Goal
from studio_installer.model.inputs import Inputs
from studio_installer.model.project import ExtraOrGroup, ProjectCase, StudioTable, Workspace
from studio_installer.model.requirements import PROJECT, Requirement, Requirements
from studio_installer.model.sources import SourceOptions
from studio_installer.model.torch import TorchBuild
from studio_installer.project.dependencies import Context, Dependencies
from studio_installer.project.features import (
    backend_features,
    best_feature,
    features_for,
    features_named,
    require_compatible,
    require_known,
)
from studio_installer.project.requirements import project_inputs, python_limits
from studio_installer.project.torch_indexes import with_torch_indexes_as_preferences
from studio_installer.pythons.limits import require_python_fits
from studio_installer.requirements.freezes import without_vendor_pins
from studio_installer.tables.validation import validate_condition
from studio_installer.torch.drafting import facts_of
from studio_installer.torch.goal_torch import baseline_torch, with_existing_torch, with_selection


class ProjectSelection:
    """Reads the user's project for the machine that a goal describes."""

    def __init__(
        self,
        workspace: Workspace,
        goal: Goal,
        current: CurrentState,
        new_context: Callable[[], Context],
    ) -> None:
        self._workspace, self._project = workspace, workspace.project
        self._table = workspace.project.table or StudioTable()
        self._goal, self._current, self._new_context = goal, current, new_context
        self._targets = backend_features(workspace, goal.tables)

    def inputs(self, named: Sequence[ExtraOrGroup]) -> Inputs:
        """Returns the project's inputs for this machine.

        `named` are the extras and groups that the user requested.
        """
        table, request = self._table, self._goal.request
        self._validate(named)
        require_python_fits(python_limits(self._workspace), self._goal)
        # Requesting a backend's extra selects that backend.
        target = next((self._targets[each] for each in named if each in self._targets), None)
        backend = target.backend if target and request.backend == "auto" else "auto"
        goal = with_backend_chosen(
            self._goal._replace(inputs=self._goal.inputs._replace(backend=backend)), self._current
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
        applying = [table.for_every_machine, *cases]
        inputs = inputs.plus(Inputs(Requirements(self._optional(applying))))._replace(
            backend=backend,
            verify=tuple(line for case in applying for line in case.verify),
            tools=tuple(name for case in applying for name in case.tools),
            env={name: value for case in applying for name, value in case.env.items()},
            by_build=tuple((case.when, self._of_case(case)) for case in by_build),
        )
        return self._with_backend_feature(inputs, features, goal)

    def _validate(self, named: Sequence[ExtraOrGroup]) -> None:
        """Validates the entire table on every machine, so that its author sees each mistake."""
        project, table, config = self._project, self._table, self._goal.config
        if refusals := self._workspace.settings.refusals:
            raise InputError(*refusals[0])
        # A lock file that the user specified may have extras that the project lacks.
        features = [] if config.lock and not config.is_lock_implied else list(named)
        features += features_named(table.extras, (*table.groups, *project.default_groups))
        for case in table.cases:
            features += features_named(case.extras, case.groups)
        checkable = (each for each in features if each.kind == "group" or not project.is_dynamic)
        require_known(checkable, self._workspace.features, project.file)
        for number, case in enumerate(table.cases, 1):
            where = f"{project.file}: case #{number}"
            validate_condition(case.when, self._goal.tables, where)
            keys = [key for key in ("verify", "tools", "env") if getattr(case, key)]
            if keys and any(map(is_about_build, facts_named(case.when))):
                message = f"{where}: `{keys[0]}` cannot depend on torch's version or variant."
                fix = "Use `backend` in the condition, or write a rule or a [[smoke]] in `rules`."
                raise InputError(message, fix)

    def _features(
        self, named: Sequence[ExtraOrGroup], cases: Sequence[ProjectCase], *, has_own_backend: bool
    ) -> list[ExtraOrGroup]:
        """Returns the requested features, plus the project's that do not conflict with them."""
        table = self._table
        features = list(features_named(table.extras, table.groups))
        features += [each for case in cases for each in features_named(case.extras, case.groups)]
        if not table.groups:
            defaults = features_named((), self._project.default_groups)
            features += [each for each in defaults if each not in self._targets]
        if has_own_backend:
            features = [each for each in features if each not in self._targets]
        conflicts = (each for each in self._workspace.conflicts if not each.isdisjoint(named))
        conflicting = set[ExtraOrGroup]().union(*conflicts)
        return list(
            dict.fromkeys([*named, *(each for each in features if each not in conflicting)])
        )

    def _with_backend_feature(
        self, inputs: Inputs, features: list[ExtraOrGroup], goal: Goal
    ) -> Inputs:
        """Adds the project's requirements, choosing a backend's feature if none is selected yet."""
        workspace, targets = self._workspace, self._targets

        def with_features(*more: ExtraOrGroup) -> Inputs:
            chosen = [*features, *more]
            require_compatible(chosen, workspace)
            variant = next((targets[each].variant for each in chosen if each in targets), "")
            own = project_inputs(workspace, chosen, self._new_context())
            return own._replace(preferred_variant=variant).plus(inputs)

        if not targets or goal.selection is None or not targets.keys().isdisjoint(features):
            return with_features()
        backend = goal.selection.backend
        fitting = features_for(backend, targets, goal.tables)
        if not fitting:
            return with_features().plus(self._common_to_backends(backend))
        # Detection must not choose a feature that conflicts with one that is already selected.
        conflicts = (each for each in workspace.conflicts if not each.isdisjoint(features))
        conflicting = set[ExtraOrGroup]().union(*conflicts)
        fitting = [each for each in fitting if each not in conflicting]
        if not fitting:
            return with_features()
        options = {feature: with_features(feature) for feature in fitting}
        goals = {
            feature: with_backend_chosen(
                goal._replace(inputs=as_preferences(goal.inputs.plus(each), goal)), self._current
            )
            for feature, each in options.items()
        }
        earlier = goal.baseline.inputs.features if goal.baseline else ()
        best = best_feature(goals, targets, earlier)
        note = f"The project's {best.kind} '{best.name}' is chosen for {backend}."
        if others := [str(each) for each in fitting if each != best]:
            note += f" You may pass {' or '.join(others)} instead."
        return options[best]._replace(notes=(note,))

    def _common_to_backends(self, backend: str) -> Inputs:
        """For a backend with no feature, returns the packages common to all backends' features.

        Their versions are left open. A package that the features bind to a source may be built only
        for their GPUs, so it is optional. If they bind it to different sources, it is left out,
        because it must not come from any other source.
        """
        file, tables = self._project.file, self._goal.tables
        collected = (self._asked_by([feature]) for feature in self._targets)
        per_feature = [each for each in collected if each.install]
        names = [{item.name for item in each.install} for each in per_feature]
        common = set.intersection(*names) if names else set()
        if len({target.backend for target in self._targets.values()}) < 2:
            # The features of a single backend say nothing of what works on another.
            common = set(filter(tables.moves_with_torch, common))
        install, bound, left_out = [], [], []
        for name in sorted(name for name in common if not tables.is_runtime_package(name)):
            by_name = Requirement(name, f"{file}, for every backend")
            requirements = (item for each in per_feature for item in each.install)
            urls = {item.url for item in requirements if item.name == name}
            indexes = {each.bound.get(name) for each in per_feature}
            if tables.moves_with_torch(name) or urls | indexes == {None}:
                install.append(by_name)
            elif len(urls) > 1 or len(indexes) > 1:
                left_out.append(name)
            elif index := indexes.pop():
                install.append(by_name._replace(optional=True))
                bound.append(index)
            else:
                located = next(item for item in per_feature[0].install if item.name == name)
                install.append(located._replace(optional=located.origin != PROJECT))
        listed = ", ".join(dict.fromkeys(feature.name for feature in self._targets))
        return Inputs(
            requirements=Requirements(tuple(install)),
            sources=SourceOptions(tuple(bound)),
            excluded=dict.fromkeys(left_out, f"{file} has no source of it for {backend}, and so"),
            warnings=(f"{file} has no extra for {backend}, only {listed}.",),
        )

    def _asked_by(self, features: Sequence[ExtraOrGroup]) -> Dependencies:
        dependencies = Dependencies(self._workspace, self._new_context())
        dependencies.add_features(features)
        return dependencies

    def _files(self, paths: Sequence[str]) -> Inputs:
        reader = self._new_context().reader
        install = reader.read(paths)
        return Inputs(
            requirements=Requirements(install, tuple(reader.constraints)),
            sources=reader.sources,
            warnings=tuple(reader.warnings),
        )

    def _optional(self, cases: Sequence[ProjectCase]) -> tuple[Requirement, ...]:
        reader, project = self._new_context().reader, self._project
        lines = (line for case in cases for line in case.optional)
        read = (
            reader.line(line, f"{project.file}: optional", str(project.folder)) for line in lines
        )
        return tuple(item._replace(optional=True) for item in read if item)

    def _of_case(self, case: ProjectCase) -> Requirements:
        install = self._asked_by(features_named(case.extras, case.groups)).install
        inputs = Inputs(Requirements((*install, *self._optional([case]))))
        inputs = inputs.plus(self._files(case.requirements))
        return without_vendor_pins(inputs, self._goal.tables).requirements


def as_preferences(inputs: Inputs, goal: Goal) -> Inputs:
    """Returns the inputs with the author's torch index and labels turned into preferences."""
    return without_vendor_pins(with_torch_indexes_as_preferences(inputs, goal.tables), goal.tables)


def with_backend_chosen(goal: Goal, current: CurrentState) -> Goal:
    """Returns the goal with its backend chosen. On a login node, it keeps the venv's backend."""
    goal = with_selection(goal._replace(inputs=without_vendor_pins(goal.inputs, goal.tables)))
    return with_existing_torch(goal, baseline_torch(goal, current.saved.state))


def _some_build(goal: Goal) -> TorchBuild | None:
    """Returns a placeholder build of the goal's backend, for conditions that test only that."""
    return TorchBuild(goal.selection.backend, "", "") if goal.selection else None
