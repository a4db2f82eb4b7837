name: flights
profile: flights

flags:
  send_anonymous_usage_stats: false

models:
  +materialized: table
  +pre-hook: "{{ croft_checks.prepare() }}"
  +post-hook: "{{ croft_checks.enforce() }}"

snapshots:
  +pre-hook: "{{ croft_checks.prepare() }}"
  +post-hook: "{{ croft_checks.enforce() }}"
