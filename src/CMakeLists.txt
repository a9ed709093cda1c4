add_library(headrace_objects OBJECT
  base/error.c
  base/latch.c
  base/location.c
  base/log.c
  base/pages.c
  base/parallel.c
  base/pool.c
  base/process.c
  base/resources.c
  base/settings.c
  base/shortage.c
  base/size.c
  base/sized.c
  base/sysfile.c
  base/text.c
  base/thread.c
  codec/bzip2.c
  codec/codec.c
  codec/gzip.c
  codec/lz4.c
  codec/zstd.c
  csv/columns.c
  csv/contrast.c
  csv/convert.c
  csv/decoder.c
  csv/delimiter.c
  csv/dialect.c
  csv/engine.c
  csv/excerpt.c
  csv/faults.c
  csv/feed.c
  csv/filling.c
  csv/gpu_engine.c
  csv/header.c
  csv/host_engine.c
  csv/host_pages.c
  csv/host_tiles.c
  csv/layout.c
  csv/lines.c
  csv/names.c
  csv/open.c
  csv/options.c
  csv/read.c
  csv/reader.c
  csv/remarks.c
  csv/rules.c
  csv/sample.c
  csv/scan.c
  csv/source.c
  csv/text.c
  csv/types.c
  csv/walker.c
  cufile/batch.c
  cufile/config.c
  cufile/config_file.c
  cufile/evidence.c
  cufile/handle.c
  cufile/io_tally.c
  cufile/library.c
  cufile/log_file.c
  cufile/mount.c
  cufile/platform.c
  cufile/registry.c
  cufile/session.c
  cufile/split.c
  formats/candidate.c
  formats/checkpoint.c
  formats/dtype.c
  formats/head.c
  formats/index.c
  formats/json.c
  formats/layout.c
  formats/load.c
  formats/names.c
  formats/npy.c
  formats/npy_type.c
  formats/open.c
  formats/open_url.c
  formats/safetensors_read.c
  formats/safetensors_write.c
  formats/scanner.c
  formats/selection.c
  formats/shards.c
  gpu/arena.c
  gpu/buffer.c
  gpu/context.c
  gpu/driver.c
  gpu/fence.c
  gpu/gates.c
  gpu/kernels.c
  gpu/memory.c
  gpu/module.c
  gpu/pin_budget.c
  gpu/scatter.c
  gpu/window.c
  input/decompressor.c
  input/origin.c
  input/paths.c
  input/pieces.c
  input/pipe.c
  observe/check/acs.c
  observe/check/check.c
  observe/check/cufile.c
  observe/check/cufile_settings.c
  observe/check/direct_path.c
  observe/check/distances.c
  observe/check/file_systems.c
  observe/check/gpu.c
  observe/check/io_uring.c
  observe/check/iommu.c
  observe/check/limits.c
  observe/check/mounts.c
  observe/check/pci.c
  observe/check/result.c
  observe/check/survey.c
  observe/check/volume.c
  observe/counters.c
  observe/stats.c
  observe/trace.c
  remote/access.c
  remote/attempt.c
  remote/aws.c
  remote/cache.c
  remote/cache_folder.c
  remote/curl.c
  remote/digest.c
  remote/exchange.c
  remote/identity.c
  remote/ini.c
  remote/keyring.c
  remote/line.c
  remote/listing.c
  remote/md5.c
  remote/multipart.c
  remote/object.c
  remote/probe.c
  remote/profile.c
  remote/receive.c
  remote/reply.c
  remote/signature.c
  remote/url.c
  save/bucket.c
  save/commit.c
  save/disk.c
  save/disk_writer.c
  save/lease.c
  save/lease_calls.c
  save/lock.c
  save/mark.c
  save/queue.c
  save/reclaim.c
  save/references.c
  save/rival.c
  save/save.c
  save/store.c
  save/target.c
  storage/draft.c
  storage/folder.c
  storage/local.c
  storage/local_io.c
  storage/mapping.c
  storage/mount.c
  storage/overwrite.c
  storage/page_cache.c
  storage/permissions.c
  storage/$<IF:$<BOOL:${HEADRACE_HAS_URING}>,ring.c,ring_absent.c>
  storage/spans.c
  table/arrow.c
  table/block.c
  table/stream.c
  table/table.c
  table/type.c
  transfer/blocking.c
  transfer/byte_order.c
  transfer/checksums.c
  transfer/chunks.c
  transfer/conclude.c
  transfer/confirm.c
  transfer/crew.c
  transfer/dispatch.c
  transfer/draw.c
  transfer/execute.c
  transfer/explain.c
  transfer/extent_list.c
  transfer/file.c
  transfer/files.c
  transfer/gds.c
  transfer/gds_probe.c
  transfer/lane.c
  transfer/live.c
  transfer/order.c
  transfer/pack.c
  transfer/part.c
  transfer/payload.c
  transfer/pin.c
  transfer/plan.c
  transfer/plan_cufile.c
  transfer/plan_packs.c
  transfer/plan_sources.c
  transfer/prepare.c
  transfer/put.c
  transfer/quota.c
  transfer/range_list.c
  transfer/register.c
  transfer/replicas.c
  transfer/report.c
  transfer/request.c
  transfer/resident.c
  transfer/series.c
  transfer/sharing.c
  transfer/sink.c
  transfer/snapshot.c
  transfer/sources.c
  transfer/staging.c
  transfer/surplus.c
  transfer/transfer.c
  transfer/upload.c
  transfer/watcher.c)
target_include_directories(headrace_objects PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(headrace_objects SYSTEM PUBLIC ${HEADRACE_CUDA_INCLUDE_DIR}
  ${HEADRACE_CUFILE_INCLUDE_DIR} ${HEADRACE_NVTX_INCLUDE_DIR} ${HEADRACE_JSON_INCLUDE_DIR}
  ${HEADRACE_CURL_INCLUDE_DIR} ${codec_include_dirs})
if(HEADRACE_HAS_URING)
  target_include_directories(headrace_objects SYSTEM PUBLIC ${HEADRACE_URING_INCLUDE_DIR})
endif()

# Its vectors crawl unless they are kept in registers, which the sanitizers' builds would not do.
set_source_files_properties(remote/md5.c PROPERTIES COMPILE_OPTIONS -O2)

include(${PROJECT_SOURCE_DIR}/cmake/Kernels.cmake)
embed_kernels(gpu/gather.cu gpu/kernels.c gpu/gather.h)
file(GLOB parsers CONFIGURE_DEPENDS csv/parse/*.h)
embed_kernels(csv/kernels.cu csv/gpu_engine.c csv/kernels.h base/portable.h base/utf8.h
              table/type.h ${parsers})

add_library(headrace SHARED $<TARGET_OBJECTS:headrace_objects>)
add_library(headrace_static STATIC $<TARGET_OBJECTS:headrace_objects>)
foreach(library headrace headrace_static)
  add_library(headrace::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME headrace)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${HEADRACE_JSON_LIBRARY})
endforeach()

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/headrace.map)
if(SKBUILD)
  # Names of its own, so that a copy which `headrace run` preloads displaces no other release's.
  file(READ ${version_script} exports)
  string(REPLACE HEADRACE_ HEADRACE_WHEEL_${PROJECT_VERSION}_ exports "${exports}")
  set(version_script ${CMAKE_CURRENT_BINARY_DIR}/headrace.map)
  file(WRITE ${version_script} "${exports}")
  set_target_properties(headrace PROPERTIES OUTPUT_NAME headrace-${PROJECT_VERSION})
else()
  set_target_properties(headrace PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()
# nodelete: the workers outlive a dlclose.
target_link_options(headrace PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete
                    LINKER:-Bsymbolic-functions)
set_target_properties(headrace PROPERTIES LINK_DEPENDS ${version_script})
