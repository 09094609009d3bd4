# The example in docs/gazebo.md. Pass a script's options in ARGS.
MICROMAMBA ?= micromamba
# Gazebo's Python modules need conda's Python, so the package is installed there too. A sourced ROS
# install is built for another Python, and is hidden.
IN_GAZEBO := env -u PYTHONPATH -u LD_LIBRARY_PATH -u AMENT_PREFIX_PATH \
	$(MICROMAMBA) run --prefix "$(CURDIR)/.gazebo"

.PHONY: gazebo gazebo-compare gazebo-gap

.gazebo/conda-meta/created:
	@command -v $(MICROMAMBA) >/dev/null || \
		{ echo "Gazebo is installed with micromamba: put it on PATH, or set MICROMAMBA" >&2; exit 2; }
	$(MICROMAMBA) create --yes --quiet --prefix "$(CURDIR)/.gazebo" --override-channels \
		--channel conda-forge python=3.11 pip gz-sim=10.1 gz-transport-python gz-msgs-python
	touch $@

.gazebo/installed: .gazebo/conda-meta/created setup.py
	$(IN_GAZEBO) python -m pip install --quiet --use-pep517 --editable '.[sim,bags,ros]'
	touch $@

gazebo: .gazebo/installed
	$(IN_GAZEBO) python gazebo/live.py $(ARGS)

gazebo-compare: .gazebo/installed
	$(IN_GAZEBO) python gazebo/compare.py $(ARGS)

gazebo-gap: .gazebo/installed
	$(IN_GAZEBO) python gazebo/gap.py $(ARGS)
