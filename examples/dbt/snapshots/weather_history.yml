snapshots:
  - name: weather_history
    relation: source('raw', 'raw_weather')
    config:
      unique_key: [origin, time_hour]
      strategy: check
      check_cols: [temp, wind_speed]
      meta:
        croft:
          checks:
            - {rule: wind_speed < 200, on_failure: quarantine}
            - {rule: "unique(origin, time_hour)", filter: dbt_valid_to IS NULL}
