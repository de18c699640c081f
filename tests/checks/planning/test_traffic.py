"""Programs in XLA's own words, small enough to count by hand."""

import pytest

from locant.checks.planning.traffic import count

PARTS = """HloModule test, is_scheduled=true

%sum (a: f32[], b: f32[]) -> f32[] {
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %c = f32[] add(%a, %b)
}

%square_and_round (p: f32[10,100]) -> (f32[10,100], bf16[10,100]) {
  %p = f32[10,100]{1,0} parameter(0)
  %square = f32[10,100]{1,0} multiply(%p, %p), metadata={op_name="jit(f)/mul" stack_frame_id=1}
  %round = bf16[10,100]{1,0} convert(%square)
  ROOT %both = (f32[10,100]{1,0}, /*index=1*/bf16[10,100]{1,0}) tuple(%square, %round)
}

%negate_row (p: f32[10,100], i: s32[]) -> f32[1000] {
  %p = f32[10,100]{1,0} parameter(0)
  %i = s32[] parameter(1)
  %flat = f32[1000]{0} bitcast(%p)
  %row = f32[100]{0} dynamic-slice(%flat, %i), dynamic_slice_sizes={100}
  %new = f32[100]{0} negate(%row)
  ROOT %put = f32[1000]{0} dynamic-update-slice(%flat, %new, %i)
}

%less_first_row (p: f32[10,100]) -> f32[10,100] {
  %p = f32[10,100]{1,0} parameter(0)
  %row = f32[1,100]{1,0} slice(%p), slice={[0:1], [0:100]}
  %rows = f32[10,100]{1,0} broadcast(%row), dimensions={0,1}
  ROOT %less = f32[10,100]{1,0} subtract(%p, %rows)
}

%once (p: f32[10,100]) -> f32[10,100] {
  %p = f32[10,100]{1,0} parameter(0)
  ROOT %minus = f32[10,100]{1,0} negate(%p)
}

%thrice (p: f32[10,100]) -> f32[10,100] {
  %p = f32[10,100]{1,0} parameter(0)
  ROOT %loop = f32[10,100]{1,0} while(%p), condition=%more, body=%once, backend_config={"known_trip_count":{"n":"3"}}
}

%more (p: f32[10,100]) -> pred[] {
  %p = f32[10,100]{1,0} parameter(0)
  ROOT %any = pred[] convert(%p)
}

%scatter (p: f32[10,100]) -> f32[5,100] {
  %p = f32[10,100]{1,0} parameter(0)
  ROOT %half = f32[5,100]{1,0} reduce-scatter(%p), replica_groups={{0,1}}, to_apply=%sum
}

ENTRY %main (x: f32[10,100], i: s32[]) -> f32[] {
  %x = f32[10,100]{1,0} parameter(0)
  %i = s32[] parameter(1)
"""  # noqa: E501
X = 4000


def counted(*lines):
    *first, last = lines
    return count(PARTS + "".join(f"  {line}\n" for line in [*first, f"ROOT {last}"]) + "}\n")


@pytest.mark.parametrize(
    ("result", "kernels", "moved"),
    [
        ("f32[1000]{0} bitcast(%x)", 0, 0),
        ("f32[10,100]{1,0} add(%x, %x)", 1, X + X),
        ("pred[10,100]{1,0} convert(%x)", 1, X + 1000),
        ("f32[2,100]{1,0} slice(%x), slice={[0:2], [0:100]}", 1, 800 + 800),
        ("(f32[10,100], bf16[10,100]) fusion(%x), calls=%square_and_round", 1, X + X + X // 2),
        ("f32[1000]{0} fusion(%x, %i), kind=kLoop, calls=%negate_row", 1, 400 + 4 + 400),
        ("f32[10,100]{1,0} fusion(%x), kind=kLoop, calls=%less_first_row", 1, X + X),
        ('(f32[10,10], s8[9999]) custom-call(%x), custom_call_target="__cublas$gemm"', 1, X + 400),
        ("f32[10,100] call(%x), to_apply=%thrice", 3, 3 * 2 * X),
        ("f32[10,100] while(%x), condition=%more, body=%once", 2, 2 * X + X + 1),
        ("f32[10,100] conditional(%i, %x, %x), branch_computations={%once, %thrice}", 3, 6 * X),
        (
            "f32[10,100] while(%x), condition=%more, body=%thrice, "
            'backend_config={"known_trip_count":{"n":"5"}}',
            15,
            15 * 2 * X,
        ),
    ],
)
def test_kernels_and_bytes(result, kernels, moved):
    assert counted(f"%y = {result}") == (kernels, moved, {})


def test_a_collective_counts_once_between_its_start_and_its_end():
    traffic = counted(
        "%a = f32[10,100] all-reduce-start(%x), replica_groups={{0,1}}, to_apply=%sum",
        "%b = f32[10,100] all-reduce-done(%a)",
        "%c = ((f32[10,100]), f32[5,100]) async-start(%b), calls=%scatter",
        "%d = f32[5,100] async-done(%c)",
        "%e = (f32[5,100], f32[10,100]) all-gather-start(%d), dimensions={0}",
        "%f = f32[10,100] all-gather-done(%e)",
    )
    each = dict.fromkeys(("all-gather", "all-reduce", "reduce-scatter"), (1, X))
    assert traffic == (3, 2 * X + 1.5 * X + 1.5 * X, each)
