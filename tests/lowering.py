"""An accelerator's choices on this CPU, and what a program would ask of the host there.

Running under `choices_of` shows that those choices give the right numbers. Lowering shows that
every operation has a rule for the platform; it does not run the platform's compiler.
"""

import contextlib
import types
from unittest import mock

import equinox as eqx
import jax
from jax.extend import core
from jax.extend.mlir import ir
from jax.interpreters.mlir import make_ir_context

PLATFORMS = ("cuda", "tpu")
# Part of every jit cache's key, so that no trace outlives the choices that it was made under.
_PRETENDED = jax.make_user_context(None)
_TPU = jax.sharding.AbstractDevice("TPU v5 lite", 1, "tpu")

_CALLBACK = "a host callback"
_TRANSFERS = {f"stablehlo.{name}" for name in ("send", "recv", "infeed", "outfeed")}
# The hybrid solvers of CUDA's back end copy their matrix to the host.
_HOST_CALLS = ("hybrid", "lapack", "MoveToHost", "annotate_device_placement")


@contextlib.contextmanager
def choices_of(platform, capability="9.0", memory=2**33):
    """Makes jaxrc choose as on "cuda" or "tpu". Programs still run on the default device."""
    device = types.SimpleNamespace(
        platform="gpu" if platform == "cuda" else platform,
        compute_capability=capability,
        memory_stats=lambda: {"bytes_limit": memory},
    )
    key = platform, capability, memory
    with _PRETENDED(key), mock.patch("jaxrc._platform.device", lambda: device):
        yield


@contextlib.contextmanager
def _flattened(platform, function, arguments):
    """A jitted function of the arrays among `arguments`, and those, ready to lower."""
    arrays, static = eqx.partition(arguments, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)

    @jax.jit
    def flat(*leaves):
        result = function(*eqx.combine(jax.tree.unflatten(structure, leaves), static))
        return [leaf for leaf in jax.tree.leaves(result) if eqx.is_array(leaf)]

    # Pallas asks which TPU it lowers for.
    tpu = jax.sharding.AbstractMesh((), (), abstract_device=_TPU)
    chip = jax.sharding.use_abstract_mesh(tpu) if platform == "tpu" else contextlib.nullcontext()
    with choices_of(platform), chip:
        yield flat, leaves


def lower(platform, function, *arguments):
    """The text of `function` as `jax.export` lowers it for the platform, under its choices."""
    with _flattened(platform, function, arguments) as (flat, leaves):
        return jax.export.export(flat, platforms=[platform])(*leaves).mlir_module()


def faults(platform, function, *arguments):
    """What would slow or spoil `function` on the platform. An empty list is a pass.

    It raises if the function does not lower at all.
    """
    with _flattened(platform, function, arguments) as (flat, leaves):
        found = set(_traced_faults(flat.trace(*leaves).jaxpr.jaxpr))
        # `jax.export` takes no callback, in a loop or outside one.
        if _CALLBACK in found:
            return sorted(found)
        text = jax.export.export(flat, platforms=[platform])(*leaves).mlir_module()
    with make_ir_context():
        module = ir.Module.parse(text)
        return sorted(found | set(_module_faults(module)))


def _module_faults(module):
    functions = {ir.StringAttr(f.attributes["sym_name"]).value: f for f in module.body}
    seen = set()

    def visit(operation, in_loop):
        name, attributes = operation.operation.name, operation.attributes

        def attribute(key):
            return str(attributes[key]).strip('"@') if key in attributes else ""

        target = attribute("call_target_name")
        if in_loop and (name in _TRANSFERS or any(word in target for word in _HOST_CALLS)):
            yield f"a transfer in a loop: {target or name}"
        if in_loop and '_xla_compute_type = "host"' in attribute("mhlo.frontend_attributes"):
            yield "work on the host in a loop"
        product = name in ("stablehlo.dot_general", "stablehlo.convolution")
        single = product and "f32" in str(operation.results[0].type)
        if single and "HIGHEST" not in attribute("precision_config"):
            yield f"a product that may round its factors: {operation.results[0].type}"
        if name == "func.call" and (call := (attribute("callee").strip('"'), in_loop)) not in seen:
            seen.add(call)
            yield from visit(functions[call[0]], in_loop)
        for region in operation.regions:
            for block in region:
                for inner in block:
                    yield from visit(inner, in_loop or name == "stablehlo.while")

    # As a generator this keeps `module` alive, without which its operations read as empty.
    yield from visit(functions["main"], False)


def _equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _is_time_loop(equation):
    scopes = str(equation.source_info.name_stack)
    return equation.primitive.name == "scan" and "time_steps" in scopes


def _reads_a_row(equation):
    if equation.primitive.name not in ("dynamic_slice", "gather"):
        return False
    return equation.params["slice_sizes"][0] == 1 < equation.invars[0].aval.shape[0]


def _traced_faults(jaxpr):
    # A GPU tells the host after each turn of a `while` whether to go on, and which branch to take.
    for equation in _equations(jaxpr):
        name = equation.primitive.name
        inner = [e for j in core.jaxprs_in_params(equation.params) for e in _equations(j)]
        if "callback" in name or name == "debug_print":
            yield _CALLBACK
        if name == "while" and any(map(_reads_a_row, inner)) and not any(map(_is_time_loop, inner)):
            yield "a step in a loop of unknown length"
        if _is_time_loop(equation):
            names = {e.primitive.name for e in inner}
            yield from ["a wait in a time loop"] * bool(names & {"while", "cond"})
            yield from ["a scatter in a time loop"] * ("scatter-add" in names)


def traced_faults(function, *arguments):
    """Those of `faults` on a GPU that show without lowering."""
    with _flattened("cuda", function, arguments) as (flat, leaves):
        return sorted(set(_traced_faults(flat.trace(*leaves).jaxpr.jaxpr)))
