version: 2

sources:
  - name: raw
    schema: public
    tables:
      - name: raw_weather

models:
  - name: weather
    config:
      meta:
        croft:
          key: [origin, time_hour]
          checks:
            - temp < 150
            - row_count(min => 100)
            - {rule: wind_speed < 200, on_failure: quarantine}
          warnings:
            - temp > 12

  - name: weather_log
    config:
      meta:
        croft_data_tests: true
        croft:
          checks:
            - {rule: wind_speed < 200, on_failure: quarantine}
            - {rule: "row_count(min => 100, max => 3000)", on_failure: quarantine_batch}
    columns:
      - name: time_hour
        data_tests: [not_null]
      - name: origin
        data_tests:
          - relationships:
              arguments: {to: ref('airports'), field: faa}
