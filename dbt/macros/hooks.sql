{# The pre-hook. Where dbt writes into the table that is there, it brings that table's checks up to
   date first, so that today's spec judges today's rows. #}
{% macro prepare() %}
  {% if execute and croft_checks.writes_in_place() %}
    {% call croft_checks.run_block() %}
      BEGIN
        IF target IS NOT NULL THEN
          {{ croft_checks.apply_spec('false', quiet=true) }}
        END IF;
      EXCEPTION WHEN invalid_object_definition OR integrity_constraint_violation THEN
        -- This run may add the missing column or replace the failing rows. The post-hook decides.
        NULL;
      END;
      {% if flags.EMPTY %}
        -- Inserting no rows is a batch. The post-hook adds these again.
        PERFORM croft.drop_check(tbl, name) FROM croft.checks
        WHERE tbl = target AND rule ~* '^\s*(row_count|null_rate|distinct_count|per_batch)\s*\(';
      {% endif %}
    {% endcall %}
  {% endif %}
{% endmacro %}


{# The post-hook. It runs in the transaction that built the model, so a failure undoes the build. #}
{% macro enforce() %}
  {% if execute %}
    {% set backup = make_backup_relation(this, 'table') %}
    {% call croft_checks.run_block() %}
      DECLARE
        backup regclass := to_regclass({{ croft_checks.literal(backup) }});
        -- Nothing alters a system column, so its row is as old as the table.
        is_new boolean := EXISTS (
          SELECT FROM pg_attribute
          WHERE attrelid = target AND attname = 'ctid' AND xmin = pg_current_xact_id()::xid);
        quarantines regclass[] := ARRAY(SELECT quarantine FROM croft.checks WHERE tbl = backup);
        item record;
      BEGIN
        {% if flags.EMPTY and croft_checks.has_checks() %}
          -- An aggregate of no rows still gives one, which is not data to judge.
          IF is_new THEN
            EXECUTE format('DELETE FROM %s', target);
          END IF;
        {% endif %}

        -- The rows of earlier runs are never a load, or a batch rule would judge all history.
        {{ croft_checks.apply_spec('false' if flags.EMPTY else 'is_new') }}

        {% if not croft_checks.setting('croft_keep_quarantine') %}
          -- A rebuild offers every row again, so replaying the earlier ones would double them.
          FOR item IN
            SELECT unnest(quarantines) AS quarantine
            UNION SELECT quarantine FROM croft.checks WHERE tbl = target
          LOOP
            CONTINUE WHEN NOT is_new OR item.quarantine IS NULL;
            EXECUTE format('DELETE FROM %s WHERE croft_at < now()', item.quarantine);
          END LOOP;
        {% endif %}

        {{ croft_checks.move_readers(backup) }}
        -- Warnings given at commit would come too late to be shown.
        PERFORM croft.check_now();
      END;
    {% endcall %}
  {% endif %}
{% endmacro %}


{# dbt is about to drop the old table with CASCADE, and so the checks elsewhere that read it. Their
   own tables may be next to be built, so only a guarded check looks at its rows now. #}
{% macro move_readers(backup) %}
  FOR item IN
    SELECT c.tbl, c.name, c.rule, c.guard, t.relnamespace::regnamespace AS schema,
           pg_has_role(t.relowner, 'USAGE') AS is_ours
    FROM croft.dependencies d JOIN croft.checks c USING (tbl, name) JOIN pg_class t ON t.oid = c.tbl
    WHERE d.reads = backup AND d.tbl <> backup
  LOOP
    IF NOT item.is_ours THEN
      RAISE EXCEPTION 'rebuilding % would drop check "%" on %, which has another owner',
        target, item.name, item.tbl
        USING ERRCODE = 'dependent_objects_still_exist';
    END IF;
    PERFORM set_config('search_path', concat_ws(', ', item.schema, nullif(path, '')), true);
    PERFORM croft.alter_check(item.tbl, item.name, jsonb_build_object(
      'rule', replace(item.rule, {{ croft_checks.literal(backup.identifier) }},
                      {{ croft_checks.literal(this.identifier) }}),
      'not_valid', {{ 'true' if flags.EMPTY else 'NOT item.guard' }}));
  END LOOP;
{% endmacro %}


{% macro writes_in_place() %}
  {% set kind = model.config.materialized %}
  {{ return(kind == 'snapshot' or (kind in ['incremental', 'seed'] and not should_full_refresh()
                                   and not (load_cached_relation(this) or this).is_view)) }}
{% endmacro %}
