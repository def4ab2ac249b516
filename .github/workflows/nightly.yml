# Checked with actionlint; not yet run on GitHub. docs/tracking.md describes it.
name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Make the last night of this job the baseline, such as cpu or newest-torch
        type: string

permissions:
  actions: read # to fetch the history that an earlier run left
  contents: read

# Each run adds to the history of the one before.
concurrency:
  group: nightly

defaults:
  run:
    shell: bash

jobs:
  # The history is an artifact, renewed by every run. A cache would be dropped after a week
  # without use, or when other caches need the room.
  history:
    runs-on: ubuntu-24.04
    outputs:
      run: ${{ steps.find.outputs.run }}
    steps:
      - name: Find the newest history of this branch
        id: find
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh api --paginate "repos/$GITHUB_REPOSITORY/actions/artifacts?name=history&per_page=100" \
            --jq '.artifacts[] | select(.expired | not)
              | select(.workflow_run.head_repository_id == .workflow_run.repository_id)
              | select(.workflow_run.head_branch == env.GITHUB_REF_NAME)
              | "\(.created_at) \(.workflow_run.id)"' > found
          echo "run=$(sort found | tail -n 1 | cut -d ' ' -f 2)" >> "$GITHUB_OUTPUT"

  measure:
    name: ${{ matrix.job }}
    needs: history
    strategy:
      fail-fast: false
      matrix:
        # Set the repository variable GPU_RUNNER to the label of a self-hosted runner with a GPU.
        job: ${{ fromJSON(vars.GPU_RUNNER && '["cpu", "xla", "newest-torch", "released", "cuda"]' || '["cpu", "xla", "newest-torch", "released"]') }}
    runs-on: ${{ matrix.job == 'cuda' && vars.GPU_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 180
    env:
      JOB: ${{ matrix.job }}
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # asv places results by commit
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - if: needs.history.outputs.run
        uses: actions/download-artifact@v8
        with:
          name: history
          run-id: ${{ needs.history.outputs.run }}
          github-token: ${{ github.token }}
      - name: Install leakbench and asv, but no torch beside the one that asv installs
        run: |
          python -m venv .venv
          python - > "$RUNNER_TEMP/requirements.txt" <<'END'
          import pathlib, tomllib
          project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
          needed = project["dependencies"] + project["optional-dependencies"]["asv"]
          print(*(it for it in needed if not it.startswith("torch")), sep="\n")
          END
          .venv/bin/pip install --requirement "$RUNNER_TEMP/requirements.txt"
          .venv/bin/pip install --no-deps --editable .
      - name: Accept this job's last night
        if: inputs.accept == matrix.job
        run: .venv/bin/leakbench accept --machine "github-$JOB"
      - name: Run the catalogue on the pinned torch
        if: matrix.job != 'newest-torch' && matrix.job != 'released'
        run: |
          .venv/bin/leakbench nightly --all --backend "$JOB" --machine "github-$JOB" \
            | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Run it on the newest torch, where a new leak would appear
        if: matrix.job == 'newest-torch'
        run: |
          python -m venv .venv-newest
          .venv-newest/bin/pip install torch numpy psutil
          .venv/bin/leakbench nightly --all --backend cpu --python .venv-newest \
            --machine "github-$JOB" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Run the leaks in released packages
        if: matrix.job == 'released'
        run: |
          .venv/bin/leakbench nightly --tag released --backend cpu \
            --machine "github-$JOB" | tee -a "$GITHUB_STEP_SUMMARY"
      - name: Run them on each package's newest release, where a leak that returns is an alarm
        if: ${{ !cancelled() && matrix.job == 'released' }}
        run: |
          .venv/bin/pip install torch
          status=0
          .venv/bin/leakbench run --tag released --newest -o newest || status=$?
          .venv/bin/leakbench report newest >> "$GITHUB_STEP_SUMMARY"
          exit "$status"
      # The artifact has a folder of its own inside, so that it unpacks to the same place
      # whether or not it is the only one.
      - name: Keep this machine's folders, after an alarm too
        if: ${{ !cancelled() }}
        run: |
          for path in ".leakbench/nightly/github-$JOB" "results/asv/github-$JOB" results/asv/benchmarks.json; do
            if [ -e "$path" ]; then
              mkdir -p "kept/$JOB"
              cp -R --parents "$path" "kept/$JOB"
            fi
          done
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: night-${{ matrix.job }}
          path: kept/
          include-hidden-files: true
          overwrite: true
          retention-days: 7

  sweeps:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      PIP_NO_CACHE_DIR: "1"
      LEAKBENCH_REQUIRE_XLA: "1"
    steps:
      - name: Make room on the disk
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: make xla test-sweeps

  publish:
    needs: [history, measure]
    # Without the earlier history, the new one would replace it with a single night.
    if: ${{ !cancelled() && needs.history.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - if: needs.history.outputs.run
        uses: actions/download-artifact@v8
        with:
          name: history
          run-id: ${{ needs.history.outputs.run }}
          github-token: ${{ github.token }}
      - uses: actions/download-artifact@v8
        with:
          pattern: night-*
          merge-multiple: true
          path: ${{ runner.temp }}/nights
      - name: Merge the machines by copying their folders
        run: |
          shopt -s nullglob
          for night in "$RUNNER_TEMP"/nights/*; do
            cp -R "$night/." .
          done
      - uses: actions/upload-artifact@v7
        with:
          name: history
          path: |
            .leakbench/nightly/
            results/asv/
          include-hidden-files: true
          overwrite: true
      - name: Build the site
        run: |
          pip install "asv>=0.6.6,<0.7" psutil
          asv publish
      - uses: actions/upload-artifact@v7
        with:
          name: site
          path: .asv/html/
          include-hidden-files: true
          overwrite: true
