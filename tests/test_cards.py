"""The reader of compiled GPU programs finds each fault that `.ci/gpu` looks for."""

from benchmarks.cards._hlo import Module

PROGRAM = """
%adding (a: f32[8]) -> f32[8] {
  ROOT %scatter.1 = f32[8]{0} scatter(%a, %i, %u), to_apply=%sum
}

%turn (t: (s32[], f32[8])) -> (s32[], f32[8]) {
  %x = f32[8]{0} get-tuple-element(%t), index=1
  %fusion.1 = f32[8]{0} fusion(%x), kind=kInput, calls=%adding
  %copy.1 = f32[8]{0} copy(%fusion.1)
  %copy.2 = f32[8]{0} copy(%copy.1)
  ROOT %tuple.1 = (s32[], f32[8]{0}) tuple(%n, %copy.2)
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %a = (f32[64,40,40]{1,2,0}, s32[64]{0}) custom-call(%m), custom_call_target="cusolver_potrf_ffi"
  %b = (f32[64,40,40]{1,2,0}, s32[64]{0}) custom-call(%m), custom_call_target="cusolver_gesvdj_ffi"
  %c = (f32[64,32,32]{1,2,0}, s32[64]{0}) custom-call(%m), custom_call_target="cusolver_gesvdj_ffi"
  %d = f32[200,32]{0,1} custom-call(%m), custom_call_target="cusolver_orgqr_ffi"
  ROOT %while.1 = (s32[], f32[8]{0}) while(%t), condition=%test, body=%turn, SCOPE, KNOWN
}
""".replace("SCOPE", 'metadata={op_name="jit(f)/transpose(jvp(time_steps_by_2))/while"}')


def test_a_counted_loop():
    module = Module(PROGRAM.replace("KNOWN", 'backend_config={"known_trip_count":{"n":"5"}}'))
    (loop,) = module.time_loops()
    assert (loop.kernels_per_step, loop.waits, loop.scatters, loop.steps) == (1.5, 0, 1, 10)
    assert not module.decides()


def test_a_loop_of_unknown_length_waits():
    (loop,) = Module(PROGRAM).time_loops()
    assert (loop.waits, loop.steps) == (1, None)


def test_solvers_that_take_a_batch_one_matrix_at_a_time():
    assert Module(PROGRAM).serial_solvers(64) == ["gesvdj of 40 by 40"]
