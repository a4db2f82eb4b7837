SELECT * FROM {{ source('raw', 'raw_weather') }}
