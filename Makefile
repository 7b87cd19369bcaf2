# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Tests start hundreds of processes, which should not each compile the same modules.
unexport PYTHONDONTWRITEBYTECODE

comma := ,
LINKER := $(if $(shell command -v ld || command -v ld.lld || command -v ld.gold || command -v mold),,$(comma)linker)

.PHONY: demo test test-all test-windows wine musl gpu fuzz lint lint-windows bench onnx models gpt2 minilm rolling build public-api

demo: build
	$(BIN)/python examples/demo.py

# Tests get an empty cache, but the one that builds a wheel reuses what `build` compiled.
test: $(VENV)/.with-dev build
	BUILD_CACHE_DIR="$$OPKILN_CACHE_DIR" $(BIN)/python -m pytest -n auto --dist worksteal

# Every case, where `test` takes a sample of the compiled and the CUDA ones.
test-all: $(VENV)/.with-dev build
	BUILD_CACHE_DIR="$$OPKILN_CACHE_DIR" $(BIN)/python -m pytest -n auto --dist worksteal --exhaustive

# The CPU's tests, or just TESTS, on a Windows CPython under Wine, against a cross-built wheel.
TESTS ?= tests
test-windows: wine
	$(BIN)/python tests/support/wine.py $(TESTS)

# Pythons of other systems, for the tests that skip without them. One needs Wine and micromamba, and the
# other musl-gcc and Debian's sources.
wine: $(VENV)/wine/ready
musl: $(VENV)/musl/site
$(VENV)/wine/ready: tests/support/wine.py | $(VENV)/.with-dev
	$(BIN)/python $<
$(VENV)/musl/site: tests/support/musl.py | $(VENV)/.with-dev
	$(BIN)/python $<

# All that needs a real GPU. It installs nothing, and uses the packages that PYTHON has.
gpu:
	$(PYTHON) tools/gpu.py

# Compares COUNT random programs of each of FAMILIES, from seed FIRST on, with NumPy. FAMILIES defaults
# to all five, and ENGINES to the CPU's.
COUNT ?= 1000
FIRST ?= 0
fuzz: $(VENV)/.with-dev build
	$(BIN)/python tests/support/fuzz.py --count $(COUNT) --first $(FIRST) $(if $(FAMILIES),--families $(FAMILIES)) $(if $(ENGINES),--engines $(ENGINES))

# Compiles and runs every plain node case of the onnx package's backend suite.
onnx: $(VENV)/.with-dev build
	$(BIN)/python tests/support/onnx_cases.py

lint: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p $(VENV)/typed/opkiln
	for package in ir codegen aot pytensor; do ln -sfn "$(CURDIR)/$$package" $(VENV)/typed/opkiln/$$package; done
	cd $(VENV)/typed && ../bin/mypy --strict --config-file "$(CURDIR)/pyproject.toml" -p opkiln
	$(BIN)/lint-imports

# Finds what Windows' Python lacks, in code that no test there reaches.
lint-windows: lint
	cd $(VENV)/typed && ../bin/mypy --strict --platform win32 --cache-dir .windows --config-file "$(CURDIR)/pyproject.toml" -p opkiln

# Records the public names, after one has been added.
public-api: $(VENV)/.with-dev build
	PYTHONPATH=tests/support $(BIN)/python tests/project/test_public_api.py > tests/project/public_api.txt

bench: build
	$(BIN)/python benchmarks/compare.py --engines numpy,opkiln
	$(BIN)/python benchmarks/startup.py

# Builds the MiniLM example, whose weights it downloads, and times it beside ONNX Runtime.
minilm: build
	$(BIN)/python -m pip install --quiet huggingface_hub onnxruntime safetensors "tokenizers>=1"
	$(BIN)/opkiln build examples/minilm/minilm.py -o build/minilm
	$(BIN)/python examples/minilm/similar.py build/minilm "A cat sat on the mat." "Stocks fell." "A kitten lay on the rug."
	$(BIN)/python benchmarks/minilm.py build/minilm

# Exports the ONNX models, builds each, and times it beside ONNX Runtime and OpenVINO.
models: build
	$(BIN)/python -m pip install --quiet onnxruntime onnxscript openvino torch transformers
	$(BIN)/python benchmarks/models/export.py build/models
	$(BIN)/python benchmarks/models/compare.py build/models

# Builds the GPT-2 example, whose weights it downloads, and times a step beside ONNX Runtime's.
gpt2: build
	$(BIN)/python -m pip install --quiet onnxruntime onnxscript torch transformers
	$(BIN)/opkiln build examples/gpt2/gpt2.py -o build/gpt2
	$(BIN)/python examples/gpt2/generate.py build/gpt2 "The old lighthouse keeper"
	$(BIN)/python benchmarks/models/export.py build/models distilgpt2
	$(BIN)/python benchmarks/gpt2.py build/gpt2 build/models/distilgpt2.onnx

# Builds the wheel of examples/rolling into build/rolling, and checks and times the library beside numbagg.
rolling: $(VENV)/.with-dev build
	$(BIN)/python -m pip install --quiet bottleneck numbagg
	$(BIN)/python -m build --wheel --no-isolation --skip-dependency-check -o build/rolling examples/rolling
	$(BIN)/python benchmarks/rolling.py

# Rebuilds whatever part of the native runtime and the eager library is stale.
build: $(VENV)/.with-compile
	$(BIN)/python -m opkiln.pytensor.prebuild

$(VENV)/.with-%: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[$*$(LINKER)]"
	touch $@ $(VENV)/.with-compile

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opkiln needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv $(VENV)
