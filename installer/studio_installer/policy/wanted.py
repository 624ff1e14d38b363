"""What the environment should hold: the stack or the user's files, after the rules. Pure."""

import re
from collections.abc import Iterable, Mapping

from studio_installer.model.errors import InputError, did_you_mean
from studio_installer.model.facts import Facts
from studio_installer.model.names import requirement_name
from studio_installer.model.request import Request
from studio_installer.model.requirements import Inputs, Requirement, Skip, Wanted
from studio_installer.model.tables import Rule, Tables
from studio_installer.model.versions import local_label, public_version
from studio_installer.policy import rules
from studio_installer.policy.conditions import evaluate


def without_vendor_pins(inputs: Inputs, tables: Tables) -> Inputs:
    """A freeze is another machine's. Its releases hold here; its torch build does not."""
    everything = inputs.requirements + inputs.constraints + inputs.no_deps
    frozen = [need for need in everything if need.name == "torch" and need.specifier[:2] == "=="]
    dropped, warnings = [], list(inputs.warnings)

    def adapted(needs: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
        kept = []
        for need in needs:
            pinned = need.specifier.startswith("==") and not need.url
            if pinned and need.name in tables.not_installable:
                continue
            if pinned and frozen and tables.is_runtime_package(need.name):
                dropped.append(need.name)
            elif need.name in {"torch", *tables.companions} and local_label(need.specifier):
                kept.append(need._replace(specifier=public_version(need.specifier), hashes=()))
            else:
                kept.append(need)
        return tuple(kept)

    inputs = inputs._replace(
        requirements=adapted(inputs.requirements),
        constraints=adapted(inputs.constraints),
        no_deps=adapted(inputs.no_deps),
    )
    if dropped:
        warnings.append(
            f"The pins of {', '.join(dropped[:4])}{' and more' * (len(dropped) > 4)} are ignored: "
            "the torch build for this machine brings its own."
        )
    preferred_variant = next(
        (local_label(need.specifier) for need in frozen if local_label(need.specifier)), ""
    )
    return inputs._replace(preferred_variant=preferred_variant, warnings=tuple(warnings))


def want(request: Request, inputs: Inputs, facts: Facts, observed: Facts, tables: Tables) -> Wanted:
    fired = rules.fire(tables, facts)
    skips = _skips(fired, facts, observed)
    requirements = [*_stack(request, inputs, facts, tables), *inputs.requirements]
    named = {need.name: need for need in requirements + list(inputs.no_deps)}
    skipped = {name for rule in fired for name in rule.skip}
    swaps = {
        name: _rule_need(line, rule)._replace(rule=None, optional=True)
        for rule in fired
        for name, line in rule.swap.items()
        if name not in skipped and requirement_name(line) not in skips
    }
    requirements += [swap for name, swap in swaps.items() if name in named]
    warnings = [f"{rule.reason} {rule.warn}" for rule in fired if rule.warn]
    warnings += [
        f"{name} is left out although {need.origin} asks for it. {skips[name].reason}"
        for name, need in named.items()
        if name in skipped
        and need in inputs.requirements + inputs.no_deps
        and not (need.optional or request.no_torch)
    ]

    def remaining(needs: Iterable[Requirement]) -> tuple[Requirement, ...]:
        # torch itself is settled by selection, and joins at the resolution.
        return tuple(need for need in needs if need.name not in skips and need.name != "torch")

    return Wanted(
        requirements=remaining(requirements),
        constraints=remaining(
            [*inputs.constraints, *(_rule_need(line, r) for r in fired for line in r.pin)]
        ),
        overrides=remaining(
            [*inputs.overrides, *(_rule_need(line, r) for r in fired for line in r.override)]
        ),
        no_deps=remaining(inputs.no_deps),
        skips=tuple(skips.values()),
        swaps=swaps,
        env={name: value for rule in fired for name, value in rule.env.items()},
        warnings=tuple(warnings),
    )


def _skips(fired: list[Rule], facts: Facts, observed: Facts) -> dict[str, Skip]:
    skips: dict[str, Skip] = {}
    for rule in sorted(fired, key=lambda rule: not rule.skip):
        for name in (*rule.skip, *rule.swap):
            skips.setdefault(
                name, Skip(name, rule.id, rule.reason, rules.evidence(rule, facts, observed))
            )
    return skips


def _rule_need(line: str, rule: Rule) -> Requirement:
    name, origin = requirement_name(line), f"rule '{rule.id}' ({rule.reason.rstrip('.')})"
    match = re.fullmatch(r"[\w.-]+\s*(?:\[(.*?)\])?\s*(?:@\s*(\S+)|(.*))", line.strip())
    assert match is not None
    extras = tuple(extra.strip() for extra in (match[1] or "").split(",") if extra.strip())
    specifier = re.sub(r"[\s()]", "", match[3] or "")
    return Requirement(
        name, origin, specifier, extras, match[2], optional=rule.best_effort, rule=rule.id
    )


def _stack(request: Request, inputs: Inputs, facts: Facts, tables: Tables) -> list[Requirement]:
    groups = {package.group for package in tables.packages if package.group}
    asked = request.group_names
    for group in asked:
        if group not in groups:
            raise InputError(f"Unknown group --with {group}.", did_you_mean(group, groups))
    # A user who names a package has said which version and source they want.
    own = {need.name for need in inputs.requirements + inputs.no_deps if need.specifier or need.url}
    return [
        Requirement(
            p.name,
            f"--with {p.group}" if p.group else "the default stack",
            p.version,
            optional=not p.required,
        )
        for p in tables.packages
        if (p.group in asked if p.group else not inputs.replaces_stack)
        and p.name not in own
        and evaluate(p.when, facts)
    ]


def specifiers(wanted: Wanted) -> Mapping[str, str]:
    """Each requested package with all that limits its version."""
    limits: dict[str, list[str]] = {need.name or need.line: [] for need in wanted.direct}
    for need in wanted.direct + wanted.constraints:
        if need.name in limits:
            limits[need.name].append(need.specifier)
    limits.update({need.name: [need.specifier] for need in wanted.overrides if need.name in limits})
    return {name: ",".join(dict.fromkeys(filter(None, parts))) for name, parts in limits.items()}
