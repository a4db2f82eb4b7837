{{ config(materialized='incremental', on_schema_change='append_new_columns') }}
-- depends_on: {{ ref('airports') }}

SELECT * FROM {{ source('raw', 'raw_weather') }}
{% if is_incremental() %}
WHERE load_id > (SELECT coalesce(max(load_id), 0) FROM {{ this }})
{% endif %}
