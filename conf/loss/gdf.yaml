_target_: mlcll.losses.gdf.GDF
rule: minmax
threshold: 0.8
