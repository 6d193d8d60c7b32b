"""The weight matrices of a GGUF file, read from its header."""

import re
from dataclasses import dataclass

from pytest_nash.backends.llama_cpp.files import GgufFile
from pytest_nash.core.errors import SettingError, first_line

UNQUANTISED = ("F32", "F16", "BF16")
IN_LAYER = re.compile(r"blk\.(?P<layer>\d+)\.(?P<kind>.+)")
SMALLEST_BLOCK = 32  # a row is quantised in whole blocks


@dataclass(frozen=True)
class Tensor:
    kind: str  # such as `ffn_down` or `token_embd`
    layer: int | None
    weights: int
    row_length: int


def read(file: GgufFile) -> list[Tensor]:
    """Return the matrices that can be quantised. Raise if the file is quantised already."""
    try:
        import gguf
    except ImportError:
        raise SettingError("A search over a GGUF file needs the package gguf. Run: pip install gguf") from None
    try:
        stored = [tensor for part in file.parts for tensor in gguf.GGUFReader(part).tensors]
    except (ValueError, LookupError) as error:
        raise SettingError(f"{file.path} is cut off or damaged ({first_line(error)}). Download it again.") from None
    tensors = []
    for tensor in stored:
        if tensor.tensor_type.name not in UNQUANTISED:
            raise SettingError(
                f"{file.path} is quantised already ({tensor.tensor_type.name}). Name the 16-bit file that it was made "
                "from, or give files of your own with --try=FILE."
            )
        row_length = int(tensor.shape[0])
        is_matrix = tensor.name.endswith(".weight") and tensor.n_elements > row_length
        if is_matrix and row_length % SMALLEST_BLOCK == 0:
            name = tensor.name.removesuffix(".weight")
            place = IN_LAYER.fullmatch(name)
            kind, layer = (place["kind"], int(place["layer"])) if place else (name, None)
            tensors.append(Tensor(kind, layer, int(tensor.n_elements), row_length))
    return tensors
