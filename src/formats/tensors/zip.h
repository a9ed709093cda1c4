/*
 * The ZIP container, as torch.save uses it. All numbers are little-endian.
 *
 *   for each record:  local header, name, extra fields, data, perhaps a data descriptor
 *   the directory:    for each record a central header, name, extra fields and comment
 *   the end:          perhaps a zip64 end record and its locator, then the end record and a comment
 */
#ifndef HR_FORMATS_TENSORS_ZIP_H
#define HR_FORMATS_TENSORS_ZIP_H

#define HR_ZIP_LOCAL_SIGNATURE 0x04034B50U
#define HR_ZIP_DESCRIPTOR_SIGNATURE 0x08074B50U
#define HR_ZIP_CENTRAL_SIGNATURE 0x02014B50U
#define HR_ZIP_END64_SIGNATURE 0x06064B50U
#define HR_ZIP_LOCATOR_SIGNATURE 0x07064B50U
#define HR_ZIP_END_SIGNATURE 0x06054B50U

/* Without the names, extra fields and comments that follow them. */
#define HR_ZIP_LOCAL_SIZE 30U
#define HR_ZIP_CENTRAL_SIZE 46U
#define HR_ZIP_END64_SIZE 56U
#define HR_ZIP_LOCATOR_SIZE 20U
#define HR_ZIP_END_SIZE 22U

/* An extra field starts with its id and its length, of two bytes each. */
#define HR_ZIP_EXTRA_SIZE 4U
#define HR_ZIP_EXTRA_ZIP64 1U

/* A size or an offset of this value has its true value in a zip64 field. */
#define HR_ZIP_IN_ZIP64 0xFFFFFFFFU

#define HR_ZIP_METHOD_STORED 0U
#define HR_ZIP_FLAG_ENCRYPTED 0x1U

#endif
