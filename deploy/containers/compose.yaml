# A broker, and an agent that has no network and sees only its task's directory.
# docs/operations.md has the commands. Mounting part of a volume needs Docker 26.
name: chit

services:
  broker:
    image: chit
    build:
      context: ../..
      dockerfile: deploy/containers/Containerfile
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    ulimits:
      core: 0
      memlock: 67108864
    secrets: [chit-key]
    volumes:
      - state:/var/lib/chit/state
      - run:/var/lib/chit/run

  agent:
    profiles: [agent]
    image: ${AGENT_IMAGE:-docker.io/library/buildpack-deps:bookworm-scm}
    entrypoint: [/run/chit/chit-shim, exec, --]
    command: [chit-shim, grants]
    # The task must be created with --uid 10001.
    user: "10001:10001"
    network_mode: none
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      HOME: /work
    working_dir: /work
    tmpfs: ["/tmp:exec", "/work:exec,uid=10001,gid=10001"]
    volumes:
      - type: volume
        source: run
        target: /run/chit
        read_only: true
        volume:
          # Without CHIT_TASK this names nothing, rather than the directory of every task.
          subpath: tasks/${CHIT_TASK:-set-CHIT_TASK}

secrets:
  chit-key:
    file: ${CHIT_KEY_FILE:-/etc/chit/key}

volumes:
  state:
  run:
