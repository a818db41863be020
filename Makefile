# Tests prefer the distribution's Python: it is built with profile-guided optimization, which saves a sixth of their time.
TEST_PYTHON := $(or $(PYTHON),$(shell /usr/bin/python3 -c 'import ensurepip, tomllib' 2>/dev/null && echo /usr/bin/python3))
PYTHON ?= python3
GPU_PYTHON ?= 3.12
GPU_MACHINE ?= x86_64
ISOLATED = unshare --net --mount $(if $(filter 0,$(shell id -u)),,--map-root-user)
CHROMIUM = $(if $(shell command -v chromium),,/usr/bin/chromium)

# Each pytest process would rewrite and compile every test file again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chaos proof demo docs fuzz test test-corpus test-examples test-network test-engines test-platforms test-gpu gpu-wheels simulate engines lint api wheel bench soak clean

demo: .venv-demo/ready
	.venv-demo/bin/python examples/digits_sweep.py

# Tests also wait, so four workers fill two cores. The slow ones are neighbours, hence the stealing.
test: .venv/ready
	.venv/bin/python -m pytest -n4 --dist worksteal $(ARGS)

# Each program of the corpus in an actor, a trial and a rank: warm, cold and on another node.
test-corpus: .venv/ready
	.venv/bin/python -m pytest -n3 -m corpus tests/corpus $(ARGS)

# The code in the manual, in the docstrings and in examples/. What needs an engine runs with that engine's tests.
test-examples: .venv/ready
	.venv/bin/python -m pytest -n3 -m examples $(ARGS)

simulate: .venv/ready
	.venv/bin/python -m tests.simulation $(ARGS)

# Hosts are network namespaces inside a namespace of their own, which reaches nothing outside.
test-network: .venv/ready .venv-s3/bin/weed
	$(ISOLATED) .venv/bin/python -m pytest -m network $(ARGS)

# Real runs under 500 faults, in namespaces that it makes itself.
chaos: .venv/ready
	.venv/bin/python -m tests.chaos $(ARGS)

# A GPT on replica groups under 50 kills, which must end as it does alone.
proof: .venv/ready
	.venv/bin/python -m tests.chaos.proof $(ARGS)

# The parsers under a coverage-guided fuzzer. ARGS="--seconds 600 journal" picks the time and the targets.
fuzz: .venv-fuzz/ready
	.venv-fuzz/bin/python -m tests.fuzz $(ARGS)

# Real frameworks, schedulers and a browser, with no network but loopback.
test-engines: engines
	PATH="$$PATH:$(CURDIR)/.venv-etcd/usr/bin" $(ISOLATED) .venv-engines/bin/python -m pytest -m engines tests/engines $(ARGS)

# The wheel on each of conda-forge's Pythons, with the oldest dependencies, without root, and on gVisor.
test-platforms: wheel .venv-gvisor/usr/bin/runsc
	.ci/platforms .venv-gvisor/usr/bin/runsc

# On one real GPU, with the machine's own Python and torch. It installs nothing and needs no network.
test-gpu:
	$(PYTHON) tests/gpu/run.py $(ARGS)

# Our other dependencies and pytest, to take along to that machine.
gpu-wheels:
	$(PYTHON) tests/gpu/run.py --fetch-wheels $(GPU_PYTHON) $(GPU_MACHINE)

engines: /usr/sbin/slurmctld $(CHROMIUM) .venv-engines/ready .venv-kube/bin/kube-apiserver $(if $(shell command -v etcd),,.venv-etcd/usr/bin/etcd)

lint: .venv/ready
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

api: .venv/ready
	.venv/bin/python -m tests.docs.surface

# The manual as a site, in build/site.
docs: .venv-docs/ready
	rm -rf build/manual && mkdir -p build/manual
	cp -r README.md CHANGELOG.md LICENSE docs examples build/manual
	.venv-docs/bin/python -m mkdocs build

wheel:
	rm -rf dist
	$(PYTHON) -m venv .venv-wheel
	.venv-wheel/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist .

bench: .venv-bench/ready $(CHROMIUM)
	.venv-bench/bin/python -m benchmarks $(ARGS)

soak: .venv/ready
	.venv/bin/python -m benchmarks.soak $(ARGS)

clean:
	rm -rf .venv .venv-demo .venv-docs .venv-bench .venv-engines .venv-etcd .venv-fuzz .venv-gpu-wheels .venv-gvisor .venv-kube .venv-s3 .venv-wheel build dist

# SeaweedFS is the S3 server of the tests.
.venv-s3/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-s3 --channel conda-forge seaweedfs

# Slurm has its paths compiled in, so it is installed. The two variables keep its services from starting.
/usr/sbin/slurmctld:
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 SYSTEMD_OFFLINE=1 apt-get install -y -qq --no-install-recommends slurm-wlm munge

/usr/bin/chromium:
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core

.venv-kube/bin/kube-apiserver:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-kube --channel conda-forge kubernetes-server

# These are unpacked rather than installed, which would start a service or change Docker's settings.
.venv-etcd/usr/bin/etcd: PACKAGE = etcd-server
.venv-gvisor/usr/bin/runsc: PACKAGE = runsc
.venv-etcd/usr/bin/etcd .venv-gvisor/usr/bin/runsc: FOLDER = $(firstword $(subst /, ,$@))
.venv-etcd/usr/bin/etcd .venv-gvisor/usr/bin/runsc:
	rm -rf $(FOLDER) && mkdir $(FOLDER)
	cd $(FOLDER) && { apt-get download -qq $(PACKAGE) || { apt-get update -qq && apt-get download -qq $(PACKAGE); }; }
	cd $(FOLDER) && dpkg-deb --extract $(PACKAGE)_*.deb .

# Each environment holds one dependency group, so that the demo does not wait for torch or Ray.
.venv/ready: GROUP = dev
.venv-demo/ready: GROUP = demo
.venv-docs/ready: GROUP = docs
.venv-bench/ready: GROUP = bench
.venv-engines/ready: GROUP = engines
.venv-fuzz/ready: GROUP = fuzz
.venv/ready .venv-engines/ready: VENV_PYTHON = $(TEST_PYTHON)
# The tests use little of these libraries, and compile it as they go. Many ranks would all compile torch at once.
.venv/ready .venv-docs/ready .venv-engines/ready: PIP_FLAGS = --no-compile
.venv/ready .venv-engines/ready: COMPILED = , torch._dynamo
.venv/ready .venv-demo/ready .venv-docs/ready .venv-bench/ready .venv-engines/ready .venv-fuzz/ready: pyproject.toml
	$(or $(VENV_PYTHON),$(PYTHON)) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'pip>=25.1'
	$(@D)/bin/python -m pip install --quiet $(PIP_FLAGS) --editable . --group $(GROUP)
	$(@D)/bin/python -m compileall -q actorrt
	$(@D)/bin/python -c 'import actorrt$(COMPILED)'
	touch $@
