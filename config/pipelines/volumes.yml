# Aliquots as flat records or table rows, like those of examples/aliquots.jsonl.
volume_tracking:
  avro_schema_version_1: &v1
    fields:
      messageUuid: "{{@message_id}}"
      messageCreateDateUtc: "{{@now}}"
      limsId: Traction
      aliquotUuid: "{{aliquot_uuid}}"
      aliquotType: "{{aliquot_type}}"
      sourceType: "{{source_type}}"
      sourceBarcode: {$value: "{{source_barcode}}", $min_length: 1}
      sampleName: "{{sample_name}}"
      usedByType: "{{used_by_type}}"
      usedByBarcode: "{{used_by_barcode}}"
      volume: {$value: "{{volume}}", $min: 0}
      concentration: "{{concentration}}"
      insertSize: "{{insert_size}}"
      recordedAt: "{{recorded_at}}"
    tests:
      - name: a library's aliquot
        record: &aliquot
          aliquot_uuid: 5d1c7b0e-8a34-4f6b-9c12-3e7a90b4d5f1
          aliquot_type: primary
          source_type: library
          source_barcode: TRAC-2-1041
          sample_name: "007"
          used_by_type: none
          used_by_barcode: ""
          volume: 48.5
          recorded_at: 2026-09-14T09:15:00+01:00
        fields:
          messageUuid: 00000000-0000-4000-8000-000000000000
          messageCreateDateUtc: 2026-01-01T00:00:00Z
          sourceType: library
          sampleName: "007"
          volume: 48.5
          concentration: null
          recordedAt: 2026-09-14T08:15:00Z
      - name: a negative volume is refused
        record: {<<: *aliquot, volume: -1}
        error: at least 0
      - name: an empty source barcode is refused
        record: {<<: *aliquot, source_barcode: ""}
        error: a length of at least 1

  # Version 2 adds the source type `request`, and needs no other change.
  avro_schema_version_2:
    <<: *v1
