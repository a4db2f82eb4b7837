-- The source table, which a loader would fill.
CREATE TABLE raw_weather (
    origin text, time_hour timestamptz, temp float8, wind_speed float8, load_id int
);
