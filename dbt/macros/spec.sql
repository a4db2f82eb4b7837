{% macro setting(name) %}
  {{ return((model.config.get('meta') or {}).get(name)) }}
{% endmacro %}


{# Views are passed over by croft_data_tests, which is often set for a whole project. #}
{% macro enforces_tests() %}
  {{ return(croft_checks.setting('croft_data_tests')
            and model.config.materialized not in ['view', 'materialized_view']) }}
{% endmacro %}


{% macro has_checks() %}
  {{ return(croft_checks.setting('croft') or croft_checks.enforces_tests()) }}
{% endmacro %}


{# PL/pgSQL that makes the checks of `target` exactly the model's, even if it has none. #}
{% macro apply_spec(as_load, quiet=false) %}
  DECLARE
    spec jsonb := {{ croft_checks.json_literal(croft_checks.setting('croft') or {}) }};
  BEGIN
    {% if croft_checks.enforces_tests() %}
      {{ croft_checks.add_data_tests(quiet) }}
    {% endif %}
    {% if flags.EMPTY %}
      -- An incremental model keeps its rows, but the models that its rules read have been emptied.
      SELECT spec || coalesce(jsonb_object_agg(list, (
        SELECT coalesce(jsonb_agg(
          CASE jsonb_typeof(entry) WHEN 'string' THEN jsonb_build_object('rule', entry) ELSE entry END
          || '{"not_valid": true, "as_load": false}'), '[]')
        FROM jsonb_array_elements(spec -> list) entry)), '{}')
      INTO spec FROM unnest(ARRAY['checks', 'warnings']) list
      WHERE jsonb_typeof(spec -> list) = 'array';
    {% endif %}
    IF spec <> '{}' OR EXISTS (SELECT FROM croft.checks WHERE tbl = target) THEN
      PERFORM croft.apply(target, spec, as_load => {{ as_load }});
    END IF;
  END;
{% endmacro %}
