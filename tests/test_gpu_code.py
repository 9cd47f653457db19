"""The check of machine code finds the faults that are planted in a listing."""

import pytest

from bench.gpu_code.__main__ import faults, for_each_element
from bench.gpu_code.cases import CASES
from bench.gpu_code.listing import AMD, NVIDIA, Code


def sass(*instructions):
    lines = (f"        /*{16 * at:04x}*/   {text} R0 ;\n" for at, text in enumerate(instructions))
    return Code.parse(NVIDIA, ".text.kernel0:\n" + "".join(lines))


def amd(*instructions):
    lines = (f"\t{text} v0 // 000000001600: 00000000\n" for text in instructions)
    return Code.parse(AMD, "0000000000001600 <kernel0>:\n" + "".join(lines))


@pytest.mark.parametrize(
    ("listing", "wide", "narrow", "matrix", "spill"),
    [
        (sass, "@!P0 LDG.E.128.CONSTANT", "LDG.E.64", "HMMA.16816.F32.BF16", "@P1 STL.64"),
        (sass, "LDGSTS.E.BYPASS.128", "LDG.E.U16", "HGMMA.64x128x16.F32.BF16", "LDL"),
        (amd, "global_load_dwordx4", "global_load_dwordx2", "v_mfma_f32_16x16x16_bf16", "scratch_load_dword"),
        (amd, "global_load_b128", "global_load_u16", "v_wmma_f32_16x16x16_bf16", "scratch_store_b32"),
    ],
)
def test_each_fault_is_found(listing, wide, narrow, matrix, spill):
    found = lambda *instructions: faults(CASES["product"], listing(*instructions), "a100")
    assert found(wide, narrow, matrix) == []
    assert found(wide, matrix, spill) == ["a kernel spills"]
    assert found(narrow, matrix) == ["a product has no load of 128 bits"]
    assert faults(CASES["row_sums"], listing(wide, *[narrow] * 9), "a100") == [
        "most loads take under 128 bits"
    ]
    assert found(wide) == ["there is no matrix instruction"]
    assert found() == ["no machine code was found"]


def test_instructions_are_counted_up_to_the_last_exit():
    code = sass(
        "ACQBULK", "@P0 EXIT", "LDG.E.128", "NOP", *["HMUL2.BF16_V2"] * 131, "STG.E.128", "EXIT", "BRA"
    )
    assert for_each_element(CASES["gelu"], code) == 17
    assert faults(CASES["gelu"], code, "h100") == ["an element takes over 16 instructions"]


@pytest.mark.parametrize("access", ["LDG.E.CONSTANT", "ST.E", "REDG.E.ADD.F32"])
def test_an_access_must_wait_for_the_earlier_launch(access):
    assert not sass("LDC", "UBLKPF.L2", "STS", "ACQBULK", access).starts_early()
    assert sass(access, "ACQBULK").starts_early()
    assert sass(access).starts_early()
