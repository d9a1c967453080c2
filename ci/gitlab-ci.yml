# Copy to .gitlab-ci.yml, and change the lines marked CHANGE.
stages: [test, gate, deploy]

# Without these rules GitLab makes no pipeline for a merge request, and so gives no base for it.
workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH

default:
  image: python:3.12
  before_script:
    # CHANGE: install your project, pytest-xdist and tenantkit, which is not on PyPI:
    # list it as "tenantkit[offline] @ git+URL", or by its path.
    # With the offline extra nothing is downloaded, and the cache below can go.
    - pip install -r requirements-dev.txt

variables:
  TENANTKIT_CACHE: $CI_PROJECT_DIR/.tenantkit/cache

test:
  stage: test
  timeout: 30m
  cache:
    key:
      files: [requirements-dev.txt]
    paths: [.tenantkit/cache]
  script:
    # Fetches the server once, before xdist's workers would each try to.
    - tenantkit doctor
    - pytest -n auto --junitxml reports/junit.xml --tenantkit-watch --tenantkit-report reports/tenantkit.html --tenantkit-traces reports/traces
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/junit.xml

upgrade-check:
  stage: test
  timeout: 30m
  variables:
    GIT_DEPTH: 0
  script:
    # The base is the tag that the deploy job moves. The variables stand in until that tag exists.
    - tenantkit upgrade-check --base "$(git rev-parse -q --verify refs/tags/production || echo ${CI_MERGE_REQUEST_DIFF_BASE_SHA:-$CI_COMMIT_BEFORE_SHA})" -- -n auto

# Set TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and TEMPORAL_API_KEY as protected variables, with the
# environment scope production-read, so that no other job gets them.
replay:
  stage: gate
  environment:
    name: production-read
    action: verify
  timeout: 30m
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    # Every open run, paused ones included.
    - tenantkit fetch --query 'CloseTime IS NULL' --out histories
    # CHANGE: your workflows' module.
    - tenantkit replay histories --workflows myapp.workflows --junit reports/replay.xml --report reports/replay.html
  # The reports hide payload values. The histories do not, so they are not uploaded.
  artifacts:
    when: always
    paths: [reports]
    reports:
      junit: reports/replay.xml

deploy:
  stage: deploy
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - ./deploy.sh # CHANGE
    # Allow job tokens to push, in the project's CI/CD settings.
    - git push --force origin HEAD:refs/tags/production
