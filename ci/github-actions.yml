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
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # CHANGE: install your project, pytest-xdist and tenantkit, which is not on PyPI:
      # list it as "tenantkit[offline] @ git+URL", or by its path.
      # With the offline extra nothing is downloaded, and the cache step can go.
      - run: pip install -r requirements-dev.txt
      - uses: actions/cache@v5
        with:
          path: .tenantkit/cache
          key: temporal-test-server-${{ runner.os }}-${{ runner.arch }}-${{ hashFiles('requirements*.txt') }}
      # Fetches the server once, before xdist's workers would each try to.
      - run: tenantkit doctor
      - run: pytest -n auto --junitxml reports/junit.xml --tenantkit-watch --tenantkit-report reports/tenantkit.html --tenantkit-traces reports/traces
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: tenant-tests
          path: reports

  upgrade-check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-dev.txt
      # The base is the tag that the deploy job moves. BASE stands in until that tag exists.
      - run: tenantkit upgrade-check --base "$(git rev-parse -q --verify refs/tags/production || echo $BASE)" -- -n auto
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}

  replay:
    # It reads production, so it does not run for pull requests. Keep the credentials in this
    # environment, and not among the repository's secrets, so that no other job can have them.
    environment: production-read
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements-dev.txt
      # Every open run, paused ones included.
      - run: tenantkit fetch --query 'CloseTime IS NULL' --out histories
        env:
          TEMPORAL_ADDRESS: ${{ vars.TEMPORAL_ADDRESS }}
          TEMPORAL_NAMESPACE: ${{ vars.TEMPORAL_NAMESPACE }}
          TEMPORAL_API_KEY: ${{ secrets.TEMPORAL_API_KEY }}
      # CHANGE: your workflows' module. Findings appear as annotations on your lines.
      - run: tenantkit replay histories --workflows myapp.workflows --junit reports/replay.xml --report reports/replay.html
      # The reports hide payload values. The histories do not, so they are not uploaded.
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: replay
          path: reports

  deploy:
    needs: [test, upgrade-check, replay]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - run: ./deploy.sh # CHANGE
      - run: git push --force origin HEAD:refs/tags/production
