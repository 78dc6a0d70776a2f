#!/bin/sh
# Installs the package as users do, and uses it outside the checkout, without PyTorch: from a wheel
# that is built from the sdist without CUDA, and from the last commit's git URL, with nvcc if
# there is one and TOKSTEP_CUDA is not OFF. Needs a python3 with pip 22.3, `build` and mypy.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
# What is tested is the packaging, and optimising or the SIMD kernels would take most of the time.
export CMAKE_ARGS="${CMAKE_ARGS:-} -DCMAKE_C_FLAGS_RELEASE=-O0 -DTOKSTEP_SIMD=OFF"
export PIP_DISABLE_PIP_VERSION_CHECK=1

cat >use.py <<'END'
import importlib.metadata
import sys

import numpy
import tokstep

logits = numpy.array([[0, 9, 1]], "float32")
drawn: tokstep.Sample = tokstep.sample(logits, seed=1, top_k=[1], bias={2: 20.0})
assert drawn.tokens.tolist() == [2]
assert tokstep.softmax(logits).argmax() == 1
weights = tokstep.Weights(tokstep.quantize(numpy.eye(32, dtype="float32") * 127), "q8_0")
assert tokstep.matvec(weights, numpy.full(32, 127, "float32")).tolist() == [127 * 127] * 32
assert tokstep.__version__ == importlib.metadata.version("tokstep")
assert tokstep.__file__.startswith(sys.prefix)
try:
    has_cuda = bool(tokstep.device_info("cuda"))
except ValueError as error:
    has_cuda = "built without CUDA" not in str(error)
assert has_cuda == (sys.argv[1] == "cuda")
print("installed:", tokstep.__version__, sys.argv[1], tokstep.devices())
END

pip() {
    python3 -m pip --python venv/bin/python --quiet "$@"
}

install_and_use() {
    pip install --no-cache-dir --no-compile "$1"
    venv/bin/python use.py "$2"
}

python3 -m venv --without-pip venv
TOKSTEP_CUDA=OFF python3 -m build --outdir dist "$root" >log 2>&1 || { cat log && exit 1; }
tar -tf dist/tokstep-*.tar.gz | cut -d/ -f2- >packaged
if git -C "$root" ls-files cmake include python src | grep -Fvx -f packaged; then
    echo "the sdist lacks those files" >&2 && exit 1
fi
install_and_use dist/tokstep-*-abi3-*.whl cpu
mypy --strict --python-executable venv/bin/python use.py
pip uninstall --yes tokstep

# One architecture, left as PTX, is the quickest to compile.
export CUDAARCHS=80-virtual
expected=cpu
if [ "${TOKSTEP_CUDA:-}" != OFF ] && command -v nvcc >/dev/null; then expected=cuda; fi
install_and_use "git+file://$root" $expected
