# The standard's keys, where it allows them, around a few that ask for checks.
apiVersion: v3.1.0
kind: DataContract
id: shipments
name: Shipments
version: 1.0.0
status: active
tenant: north
domain: logistics
dataProduct: tracking
tags: [parcels]
description: {purpose: Where each parcel is.}
servers: [{server: main, type: postgres, host: db, port: 5432, database: shop, schema: public}]
support: [{channel: desk}]
price: {priceAmount: 0}
team: {members: [{username: ann}]}
roles: [{role: reader}]
slaDefaultElement: t.seen
authoritativeDefinitions: []
customProperties: [{property: tier, value: 1}]
contractCreatedTs: 2024-01-01T00:00:00Z
schema:
  - id: parcels
    name: Parcels
    physicalName: t
    physicalType: table
    logicalType: object
    businessName: Parcels
    description: One row for each parcel.
    dataGranularityDescription: parcel
    properties:
      - name: n
        logicalType: integer
        physicalType: int
        primaryKey: true
        primaryKeyPosition: 1
        partitioned: false
        partitionKeyPosition: -1
        classification: public
        encryptedName: n_hidden
        transformSourceObjects: [scans]
        transformLogic: SELECT n FROM scans
        transformDescription: Copied.
        examples: [1, 2]
        criticalDataElement: true
      - name: word
        physicalTyp: text
        required: true
        quality:
          - id: filled
            name: Filled in
            type: library
            metric: nullValues
            mustBe: 0
            unit: rows
            severity: low
            description: A parcel has a label.
            dimension: completeness
            method: reconciliation
            businessImpact: operational
            scheduler: cron
            schedule: 0 20 * * *
          - type: sql
            query: |
              SELECT count(*) < 3 -- few are lost
              FROM ${model} WHERE {field} = 'lost';
            mustBe: true
      - name: doc
        logicalType: object
        properties:
          - name: zip
            required: true
      - name: not_in_the_table
        description: Nothing is asked of it.
