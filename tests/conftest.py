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
