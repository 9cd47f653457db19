"""Kernels as lists of instructions, from each vendor's disassembler."""

import dataclasses
import re
import subprocess
from itertools import chain, takewhile
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Vendor:
    """All but the first two are regular expressions. Those for instructions match the start of a mnemonic."""

    platform: str
    disassembler: tuple[str, ...]
    kernel: str
    instruction: str
    padding: str
    end: str
    load: str
    store: str
    spill: str
    matrix: str


NVIDIA = Vendor(
    "ferrule_cuda",
    ("nvdisasm", "--print-code"),
    kernel=r"^\.text\.\S+:",
    instruction=r"^\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([\w.]+)",
    padding="NOP",
    end="EXIT",
    load=r"LDG\.|LDGSTS|UTMALDG|UBLKCP",
    store=r"STG\.",
    spill="LDL|STL",
    matrix="[HIQ]G?MMA",
)
AMD = Vendor(
    "ferrule_rocm",
    ("llvm-objdump", "--disassemble"),
    kernel=r"^[0-9a-f]+ <kernel\d+>:",
    instruction=r"^\t([a-z]\w+)",
    padding="s_nop|s_code_end",
    end="s_endpgm",
    load="(global|flat|buffer)_load",
    store="(global|flat|buffer)_store",
    spill="scratch_",
    matrix="v_mfma|v_wmma",
)
#: How mnemonics name the bytes of an access. The rest take 4.
WIDTHS = {
    16: r"\.128|_b128|x4|UTMALDG|UBLKCP",
    12: "_b96|x3",
    8: r"\.64|_b64|x2",
    1: r"\.[US]8|byte|_[biu]8",
    2: r"\.[US]16|short|_[biu]16",
}


def width(mnemonic: str) -> int:
    return next((size for size, pattern in WIDTHS.items() if re.search(pattern, mnemonic)), 4)


@dataclasses.dataclass(frozen=True)
class Code:
    """The mnemonics of some kernels."""

    vendor: Vendor
    kernels: list[list[str]]

    @classmethod
    def parse(cls, vendor: Vendor, listing: str) -> "Code":
        texts = re.split(vendor.kernel, listing, flags=re.MULTILINE)[1:]
        return cls(vendor, [re.findall(vendor.instruction, text, re.MULTILINE) for text in texts])

    @classmethod
    def read(cls, vendor: Vendor, folder: Path) -> "Code":
        commands = ([*vendor.disassembler, str(binary)] for binary in sorted(folder.iterdir()))
        return cls.parse(vendor, "".join(subprocess.check_output(command, text=True) for command in commands))

    def matching(self, pattern: str) -> list[str]:
        return [mnemonic for kernel in self.kernels for mnemonic in kernel if re.match(pattern, mnemonic)]

    def wide_share(self) -> float:
        """Of the bytes that its load instructions take, those that come 128 bits at a time."""
        widths = [width(load) for load in self.matching(self.vendor.load)]
        return 16 * widths.count(16) / max(sum(widths), 1)

    def starts_early(self) -> bool:
        """Whether one of an H100's kernels touches memory before it waits for the launch that it overlaps."""
        heads = (takewhile(lambda mnemonic: mnemonic != "ACQBULK", kernel) for kernel in self.kernels)
        return any(
            re.match(r"LDG|STG|(LD|ST|ATOMG?|REDG?)\b|UTMA|UBLKCP", mnemonic) for mnemonic in chain(*heads)
        )

    def multiplying(self) -> list["Code"]:
        """Each kernel that has a matrix instruction."""
        singles = (Code(self.vendor, [kernel]) for kernel in self.kernels)
        return [single for single in singles if single.matching(self.vendor.matrix)]

    def for_each_element(self, element_bytes: int) -> float:
        """For one kernel with no loop and one result: its instructions, over the elements that it stores."""
        (kernel,) = self.kernels
        end = max(at for at, mnemonic in enumerate(kernel) if mnemonic == self.vendor.end)
        count = sum(not re.match(self.vendor.padding, mnemonic) for mnemonic in kernel[: end + 1])
        return count * element_bytes / sum(map(width, self.matching(self.vendor.store)))
