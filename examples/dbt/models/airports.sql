SELECT DISTINCT origin AS faa FROM {{ source('raw', 'raw_weather') }}
