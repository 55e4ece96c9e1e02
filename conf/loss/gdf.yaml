_target_: mlcll.losses.gdf.GDF
