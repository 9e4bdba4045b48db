# Traction's nested export of PacBio aliquots, like examples/pacbio-aliquots.jsonl.
# Use it with --pipeline pacbio.
volume_tracking:
  avro_schema_version_1: &v1
    when: "{{ne volume null}}"
    fields: &fields
      messageUuid: "{{@message_id}}"
      messageCreateDateUtc: "{{@now}}"
      limsId: Traction
      aliquotUuid: "{{uuid}}"
      aliquotType: # MySQL has the number, and Rails the word
        $match: "{{aliquot_type}}"
        $cases: {primary: primary, derived: derived, 0: primary, 1: derived}
      sourceType:
        $match: "{{source_type}}"
        $cases: {"Pacbio::Library": library, "Pacbio::Pool": pool}
      sourceBarcode:
        $match: "{{source_type}}"
        $cases: {"Pacbio::Request": "{{source.container.barcode}}"}
        $else: "{{source.tube.barcode}}"
      sampleName:
        $match: "{{source_type}}"
        $cases:
          "Pacbio::Pool":
            $each: "{{source.used_aliquots}}"
            $where: "{{eq source_type 'Pacbio::Library'}}"
            $item: "{{source.sample.name}}"
            $unique: true
            $join: ": "
        $else: "{{source.sample_name}}"
      usedByType:
        $match: "{{used_by_type}}"
        $cases: {"Pacbio::Well": run, "Pacbio::Pool": pool, "Pacbio::Library": library}
        $else: none
      usedByBarcode:
        $match: "{{used_by_type}}"
        $cases:
          "Pacbio::Well": "{{used_by.run.name}}:{{used_by.plate.plate_number}}:{{used_by.position}}"
          "Pacbio::Pool": "{{used_by.tube.barcode}}"
          "Pacbio::Library": "{{used_by.tube.barcode}}"
        $else: ""
      volume: {$value: "{{volume}}", $min: 0}
      concentration: "{{concentration}}"
      insertSize: "{{insert_size}}"
      recordedAt: "{{updated_at}}"
    tests:
      - &in_a_well
        name: a pool that is loaded into a well
        record: &pool
          uuid: c4e09d35-7b62-49a1-8f5e-20d8a6b3c917
          aliquot_type: 1
          source_type: Pacbio::Pool
          source:
            tube: {barcode: TRAC-2-1077}
            used_aliquots:
              - {source_type: "Pacbio::Library", source: {sample: {name: oak}}}
              - {source_type: "Pacbio::Request", source: {sample: {name: control}}}
              - {source_type: "Pacbio::Library", source: {sample: {name: bee}}}
              - {source_type: "Pacbio::Library", source: {sample: {name: oak}}}
          used_by_type: Pacbio::Well
          used_by: {position: A1, plate: {plate_number: 1}, run: {name: RUN-318}}
          volume: 6
          updated_at: 2026-09-15 13:05:10 UTC
        fields:
          aliquotType: derived
          sourceType: pool
          sourceBarcode: TRAC-2-1077
          sampleName: "oak: bee"
          usedByType: run
          usedByBarcode: "RUN-318:1:A1"
          recordedAt: 2026-09-15T13:05:10Z
      - &no_volume
        name: an aliquot with no volume is skipped
        record: {<<: *pool, volume: null}
        skip: true

  # Version 2 adds the source type `request`.
  avro_schema_version_2:
    <<: *v1
    fields:
      <<: *fields
      sourceType:
        $match: "{{source_type}}"
        $cases: {"Pacbio::Library": library, "Pacbio::Pool": pool, "Pacbio::Request": request}
    tests:
      - *in_a_well
      - *no_volume
      - name: a request that is made into a library
        record:
          <<: *pool
          source_type: Pacbio::Request
          source: {container: {barcode: GEN-88213}, sample_name: bee}
          used_by_type: Pacbio::Library
          used_by: {tube: {barcode: TRAC-2-1052}}
        fields: {sourceType: request, sourceBarcode: GEN-88213, sampleName: bee, usedByType: library, usedByBarcode: TRAC-2-1052}
