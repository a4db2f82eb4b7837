{# Runs the caller's PL/pgSQL in the model's transaction, with the model's table as `target`, and shows
   what the checks have said so far. Rules find other models in the model's schema. #}
{% macro run_block() %}
  {% set block %}
    DECLARE
      target regclass := to_regclass({{ croft_checks.literal(this) }});
      path text := current_setting('search_path');
    BEGIN
      PERFORM set_config('search_path', concat_ws(', ',
        quote_ident({{ croft_checks.literal(this.schema) }}), nullif(path, '')), true);
      {{ caller() }}
      PERFORM set_config('search_path', path, true);
    END
  {% endset %}
  {% set connection, cursor = adapter.add_query('DO ' ~ croft_checks.literal(block)) %}
  {% do croft_checks.show(cursor.connection.notices) %}
{% endmacro %}


{# dbt ignores the server's notices, but its driver keeps the last 50. #}
{% macro show(notices) %}
  {% set texts = notices | map('trim') | list %}
  {% do notices.clear() %}
  {% for text in texts %}
    {% set message = text.partition(':')[2] | trim %}
    {% if message.startswith(('CHECK_FAILED', 'QUARANTINED')) or text.startswith('WARNING') %}
      {% do exceptions.warn(message) %}
    {% else %}
      {% do log(this.identifier ~ ': ' ~ message, info=message.startswith('left to dbt test')) %}
    {% endif %}
  {% endfor %}
{% endmacro %}


{% macro literal(value) %}
  {{ return("E'" ~ (value | string).replace('\\', '\\\\').replace("'", "''") ~ "'") }}
{% endmacro %}


{% macro json_literal(value) %}
  {{ return(croft_checks.literal(tojson(value))) }}
{% endmacro %}
