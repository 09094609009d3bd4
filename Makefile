BIN := .venv/bin

# A sourced ROS install brings rclpy, and needs the system's Python packages. Otherwise it comes as wheels.
ifdef AMENT_PREFIX_PATH
PYTHON ?= python3
VENV_FLAGS := --system-site-packages
EXTRAS := train,dask,test
else
PYTHON ?= $(shell command -v python$(file <.python-version) || echo python3)
EXTRAS := train,dask,test,ros
endif

.PHONY: setup demo test lint bench bundles

setup: .venv/installed

.venv/installed: setup.py
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	touch .venv/COLCON_IGNORE
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --quiet --use-pep517 --editable '.[$(EXTRAS)]'
	touch $@

demo: setup
	$(BIN)/npm-monitor train water_tank -o out/water_tank
	$(BIN)/npm-monitor demo out/water_tank --plot out/demo.png

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=training $(BIN)/lint-imports --no-cache

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.venv/peers: .venv/installed
	$(BIN)/python -m pip install --quiet --use-pep517 --editable '.[$(EXTRAS),bench]'
	touch $@

bench: .venv/peers
	$(BIN)/python benchmarks/run_all.py $(ONLY)

bundles: setup
	$(BIN)/npm-monitor train water_tank -o resource/bundles/water_tank
	$(BIN)/npm-monitor train helicopter -o resource/bundles/helicopter
	$(BIN)/npm-monitor train mobile_robot --miss-rate 1e-3 --labels 100000 --rounds 6 -o resource/bundles/mobile_robot

-include gazebo/gazebo.mk
