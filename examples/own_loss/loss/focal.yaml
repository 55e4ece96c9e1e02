_target_: focal_gdf.focal_gdf
power: 1.0
