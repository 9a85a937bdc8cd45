import os
import pathlib
import shutil

import numpy as np
import pytest
from support import ISAS, Path, channels_last

LAYOUTS = {"first": np.ascontiguousarray, "last": channels_last}


@pytest.fixture(params=[(isa, layout) for isa in ISAS for layout in LAYOUTS], ids="-".join)
def path(request):
    """Each instruction set that this processor has, with channels first and last."""
    isa, layout = request.param
    return Path(isa, LAYOUTS[layout])


@pytest.fixture(params=LAYOUTS)
def best_path(request):
    """The widest instruction set alone, for large cases."""
    return Path(ISAS[0], LAYOUTS[request.param])


@pytest.fixture(scope="session")
def command():
    """The `tilewright` command, as the Rust tests leave it."""
    target = os.environ.get("CARGO_TARGET_DIR", pathlib.Path(__file__).parent.parent / "target")
    found = shutil.which("tilewright", path=os.path.abspath(os.path.join(target, "debug")))
    assert found, "build it first, with `cargo test -p tilewright-cli`"
    return found
