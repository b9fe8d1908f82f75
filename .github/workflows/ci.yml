name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # Ubuntu gives user namespaces only to programs with an AppArmor profile, even inside a
      # privileged container. bubblewrap and the tests need them.
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0

      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none

      # Not the Debian 13 tree, whose owners and modes the cache would lose.
      - uses: actions/cache@v4
        with:
          path: |
            ${{ runner.temp }}/cache/ccache
            ${{ runner.temp }}/cache/conda
            ${{ runner.temp }}/cache/npm
          key: tests-${{ hashFiles('tests/packages') }}-${{ github.sha }}
          restore-keys: tests-${{ hashFiles('tests/packages') }}-

      # tests/packages names Debian's packages, and Ubuntu has some only as snaps. The container is
      # privileged because the tests make namespaces, mounts and cgroups. Its temporary directories
      # are volumes, since overlayfs cannot keep its writes on Docker's own overlay.
      - name: Run .ci/run on Debian 12
        run: |
          docker run --rm --init --privileged \
            --volume "$GITHUB_WORKSPACE:/checkout:ro" \
            --volume "$RUNNER_TEMP/cache:/var/cache/chit-tests" \
            --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba:ro" \
            --volume /tmp --volume /var/tmp \
            --env CHIT_TEST_CACHE=/var/cache/chit-tests --env LANG=C.UTF-8 \
            debian:12 sh -ec 'cp -R /checkout /srv/chit && exec /srv/chit/.ci/run'

      - name: Let the cache read what root wrote
        run: sudo chown -R "$USER" "$RUNNER_TEMP"/cache/{ccache,conda,npm}
