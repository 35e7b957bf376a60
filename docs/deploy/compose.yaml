# A replica set of three on one machine. ../guides/containers.md has the steps.
name: ringmq

x-member: &member
  image: ringmq
  # The image is your own build, and one of this name in a registry would be a stranger's.
  pull_policy: never
  restart: unless-stopped
  # Keep this above stop-grace, which is 40s by default.
  stop_grace_period: 60s
  environment:
    RINGMQ_PEERS: 172.30.87.11,172.30.87.12,172.30.87.13
    RINGMQ_PEER_SECRET_FILE: /run/secrets/peer
    RINGMQ_ACCESS_CONTROL: "true"
    RINGMQ_ADMIN_SECRET_FILE: /run/secrets/admin
    RINGMQ_AUTO_CREATE: "false"
    # For the health check and `docker compose exec`.
    RINGMQ_USER: admin
    RINGMQ_SECRET_FILE: /run/secrets/admin
  secrets: [admin, peer]
  healthcheck:
    # The image has no HTTP client for /readyz. This too needs a leader.
    test: [CMD, ringmq, user, describe, admin, --timeout, 4s]
    interval: 10s
    timeout: 5s
    start_period: 1m
  security_opt:
    # The engine's own profile denies io_uring.
    - seccomp=./seccomp.json
    - no-new-privileges
  cap_drop: [ALL]
  read_only: true
  ulimits:
    memlock: 67108864
    nofile: 131072
  mem_limit: 1g

# Each member finds itself in RINGMQ_PEERS by its address. Unlike names, addresses also let gRPC
# clients move to another member at once.
services:
  one:
    <<: *member
    volumes: [one:/var/lib/ringmq]
    networks:
      default: { ipv4_address: 172.30.87.11 }
  two:
    <<: *member
    volumes: [two:/var/lib/ringmq]
    networks:
      default: { ipv4_address: 172.30.87.12 }
  three:
    <<: *member
    volumes: [three:/var/lib/ringmq]
    networks:
      default: { ipv4_address: 172.30.87.13 }

networks:
  default:
    ipam:
      config:
        # Other containers get addresses from ip_range, so none takes that of a stopped member.
        - subnet: 172.30.87.0/24
          ip_range: 172.30.87.128/25
          gateway: 172.30.87.1

volumes:
  one:
  two:
  three:

secrets:
  admin: { file: ./secrets/admin }
  peer: { file: ./secrets/peer }
