# A nightly run on the fleet. Copy to .github/workflows/. It needs:
#   a self-hosted runner that the head and the boards can reach, with the head's minor version of Python;
#   the variable FARM_HEAD (HOST:PORT) and the secret FARM_TOKEN (the head's token);
#   baseline.toml, from `farm baseline RUN_DIR`, and the expected devices in examples/fleet.toml.
# Boards run the code of the checkout, so never let a pull request from a fork trigger this.
name: Nightly conformance

on:
  schedule:
    - cron: "17 21 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: fleet # a device serves one run at a time

jobs:
  conformance:
    runs-on: [self-hosted, linux]
    timeout-minutes: 540
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install
        run: make setup

      - name: Run
        env:
          FARM_HEAD: ${{ vars.FARM_HEAD }}
          RAY_AUTH_TOKEN: ${{ secrets.FARM_TOKEN }}
        run: |
          mkdir -p ~/farm-runs
          exec .venv/bin/farm run --address "$FARM_HEAD" --config examples/fleet.toml \
            --suite all --duration 8h --baseline baseline.toml --earlier ~/farm-runs --out tonight

      - name: Keep the run for later nights, and show its summary
        if: always() && hashFiles('tonight/run.sqlite') != ''
        run: |
          cp -r tonight ~/farm-runs/"$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          find ~/farm-runs -mindepth 1 -maxdepth 1 -mtime +30 -exec rm -r {} +
          cat tonight/summary.md >> "$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: |
            tonight
            !tonight/run.sqlite*
