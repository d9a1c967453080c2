# Copy to .github/workflows/tenant-tests.yml, and change the lines marked CHANGE.
name: tenant tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  TENANTKIT_CACHE: ${{ github.workspace }}/.tenantkit/cache

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # CHANGE: install your project, pytest-xdist and tenantkit.
      # With tenantkit[offline] nothing is downloaded, and the cache step can go.
      - run: pip install -r requirements-dev.txt
      - uses: actions/cache@v4
        with:
          path: .tenantkit/cache
          key: temporal-test-server-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('requirements*.txt') }}
      # Fetches the server once, before xdist's workers would each try to.
      - run: tenantkit doctor
      - run: pytest -n auto --junitxml reports/junit.xml --tenantkit-report reports/tenantkit.html --tenantkit-traces reports/traces
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: tenant-tests
          path: reports

  replay:
    # It reads production, so it does not run for pull requests.
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements-dev.txt
      - run: tenantkit fetch --query 'ExecutionStatus="Running"' --out histories
        env:
          TEMPORAL_ADDRESS: ${{ vars.TEMPORAL_ADDRESS }}
          TEMPORAL_NAMESPACE: ${{ vars.TEMPORAL_NAMESPACE }}
          TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
      # CHANGE: your workflows' module. Findings appear as annotations on your lines.
      - run: tenantkit replay histories --workflows myapp.workflows --junit reports/replay.xml --report reports/replay.html
      # The reports hide payload values. The histories do not, so they are not uploaded.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: replay
          path: reports

  deploy:
    needs: [test, replay]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: ./deploy.sh # CHANGE
