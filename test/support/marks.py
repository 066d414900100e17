import pytest

REAL = pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.tensorrt])
