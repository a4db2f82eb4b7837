{# PL/pgSQL that adds the model's data tests to `spec`. croft.import translates them on an empty copy
   of the table, which is rolled back, so that one call of croft.apply can then judge and prune everything. #}
{% macro add_data_tests(quiet) %}
  {% set tests, options = croft_checks.data_tests(quiet) %}
  DECLARE
    options jsonb := {{ croft_checks.json_literal(options) }};
    scratch_name text := 'croft_scratch_' || target::oid;
    scratch text := format('%I.%I', {{ croft_checks.literal(this.schema) }}, scratch_name);
    document text := jsonb_build_object('models', jsonb_build_array(jsonb_build_object(
      'name', scratch_name, 'data_tests', {{ croft_checks.json_literal(tests) }}::jsonb)));
    skipped record;
    left_out text[] := '{}';
    translated jsonb;
  BEGIN
    BEGIN
      EXECUTE format('CREATE TABLE %s (LIKE %s)', scratch, target);
      FOR skipped IN
        SELECT * FROM croft.import(scratch::regclass, document, 'dbt') WHERE name IS NULL
      LOOP
        RAISE {{ 'DEBUG' if quiet else 'NOTICE' }} 'left to dbt test: %, %',
          replace(skipped.rule, scratch_name, target::text), skipped.action;
      END LOOP;
      -- An assertion would name the copy, and would judge the rebuilds of the tables that it reads.
      FOR skipped IN
        SELECT name FROM croft.checks WHERE tbl = scratch::regclass AND starts_with(rule, 'assertion(')
      LOOP
        CONTINUE WHEN skipped.name = ANY (left_out);
        RAISE {{ 'DEBUG' if quiet else 'NOTICE' }} 'left to dbt test: %, since it needs an assertion', skipped.name;
        left_out := left_out || ARRAY[skipped.name, skipped.name || '_warn', skipped.name || '_warn_nulls'];
      END LOOP;
      SELECT jsonb_agg(
               jsonb_strip_nulls(jsonb_build_object(
                 'name', name, 'rule', rule, 'filter', filter, 'on_failure', on_failure))
               || coalesce(options -> name, '{}')
               ORDER BY position)
      INTO translated FROM croft.checks WHERE tbl = scratch::regclass AND name <> ALL (left_out);
      RAISE SQLSTATE 'UNDO0';
    EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
      NULL;
    END;
    spec := spec || jsonb_build_object(
      'checks', coalesce(spec -> 'checks', '[]') || coalesce(translated, '[]'));
  END;
{% endmacro %}


{# The model's generic tests as croft.import reads them, and each one's meta.croft by its name. #}
{% macro data_tests(quiet) %}
  {% set tests, options = [], {} %}
  {% for node in graph.nodes.values() | sort(attribute='unique_id')
     if node.get('attached_node') == model.unique_id and node.get('test_metadata')
     and node.config.meta.get('croft') is not false %}
    {% set kind = node.test_metadata %}
    {% set name = node.name if node.name | length < 64 else node.alias %}
    {% set test = {'test_name': [kind.namespace, kind.name] | select | join('.'), 'name': name} %}
    {% for key, value in kind.kwargs.items() if key != 'model' %}
      {% do test.update({key: value}) %}
    {% endfor %}
    {% for key in ['severity', 'where', 'error_if', 'warn_if', 'fail_calc', 'limit'] if node.config.get(key) %}
      {% do test.update({key: node.config[key]}) %}
    {% endfor %}

    {% set other = node.depends_on.nodes | reject('eq', model.unique_id) | first | default(none) %}
    {# These could fail on the empty copy. #}
    {% if 'compare_model' in test
       or kind.name in ['cardinality_equality', 'expect_row_values_to_have_data_for_every_n_datepart'] %}
      {% do log(this.identifier ~ ': left to dbt test: ' ~ name ~ ', since it needs an assertion', info=not quiet) %}
    {% elif other and not other.startswith('source.') and not croft_checks.is_upstream(other) %}
      {% do log(this.identifier ~ ': left to dbt test: ' ~ name ~ ', since ' ~ other
                ~ ' may be built later', info=not quiet) %}
    {% else %}
      {% if 'to' in test %}
        {# croft.import takes an unknown source's name for a schema's. #}
        {% set to = graph.nodes.get(other) or graph.sources.get(other) or model %}
        {% do test.update(
          {'to': "source('" ~ to.schema ~ "', '" ~ (to.get('alias') or to.identifier) ~ "')"}) %}
      {% endif %}
      {% do tests.append(test) %}
      {% do options.update({name: node.config.meta.get('croft') or {}}) %}
      {# The check on repeated keys that hold a NULL cannot quarantine. #}
      {% if options[name].get('on_failure', 'abort') != 'abort' %}
        {% do options.update({name ~ '_nulls': {'on_failure': 'warn'}}) %}
      {% endif %}
    {% endif %}
  {% endfor %}
  {{ return((tests, options)) }}
{% endmacro %}


{% macro is_upstream(unique_id) %}
  {% set found = [model.unique_id] %}
  {# The list grows as it is walked. #}
  {% for each in found %}
    {% for parent in graph.nodes.get(each, {}).get('depends_on', {}).get('nodes', []) %}
      {% if parent not in found %}
        {% do found.append(parent) %}
      {% endif %}
    {% endfor %}
  {% endfor %}
  {{ return(unique_id in found) }}
{% endmacro %}
