/* The readers of what a listing is made of: XML and percent-encoding. */
#include <stdio.h>

#include "remote/http/url.h"
#include "remote/http/xml.h"
#include "support/files.h"

#define ROUNDS 2000

#define ANY_OF(array) (array)[random_below(random, HR_COUNT_OF(array))]

/* Adds a <Name>, after something that may look like one. Returns whether it is marked encoded. */
static bool add_element(uint64_t *random, struct hr_text *xml, struct hr_text *text)
{
    static const char *const decoys[] = {"", "<Names>x</Names>", "<!-- <Name>x</Name> -->",
                                         "<a b='<Name>'/>", "<![CDATA[<Name>]]>"};
    static const char *const attributes[] = {
        " Encoded=\"true\"",  "\n a='>'  Encoded = 'true' ", "",
        " Encoded=\"false\"", " a=\"Encoded='true'\"",       " NotEncoded=\"true\""};
    static const char *const pieces[][2] = {{"a", "a"},
                                            {" +%2F", " +%2F"},
                                            {"&", "&amp;"},
                                            {"</Name>", "&lt;/Name&gt;"},
                                            {"\"", "&#34;"},
                                            {"\r", "&#xD;"},
                                            {"\xC3\xA9", "&#233;"},
                                            {"", "<!--&-->"},
                                            {"</Name>&", "<![CDATA[</Name>&]]>"},
                                            {"b", "<Name>b</Name>"}};
    size_t kind = random_below(random, HR_COUNT_OF(attributes));
    uint64_t length = random_below(random, 5);
    bool is_bare = length == 0 && random_below(random, 2) == 0;
    hr_text_format(xml, "%s<Name%s%s>", ANY_OF(decoys), attributes[kind], is_bare ? " /" : "");
    hr_text_add(text, "");
    while (length-- > 0) {
        const char *const *piece = ANY_OF(pieces);
        hr_text_add(text, piece[0]);
        hr_text_add(xml, piece[1]);
    }
    hr_text_add(xml, is_bare ? "" : "</Name >");
    return kind < 2;
}

static void read_damaged(uint64_t *random, struct hr_text *xml, struct hr_text *text)
{
    static const char bytes[] = "<>&;#/'\"=![-";
    xml->data[random_below(random, xml->length)] = ANY_OF(bytes);
    char *exact = strdup(xml->data); /* so that a sanitizer sees a read past its end */
    struct hr_xml element;
    for (struct hr_xml rest = hr_xml_of(exact); hr_xml_next(&rest, "Name", &element);) {
        assert_true(element.tag < element.start && element.start <= element.end &&
                    element.end <= rest.start);
        hr_xml_has_attribute(element, "Encoded", "true");
        int rc = hr_xml_decode(element, text);
        assert_true(rc == 0 || rc == -EPROTO);
    }
    free(exact);
}

static void elements_give_their_text_and_damage_gives_at_most_an_error(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int round = 0; round < ROUNDS; round++) {
        struct hr_text xml = {0};
        struct hr_text expected[3] = {0};
        bool is_encoded[HR_COUNT_OF(expected)];
        hr_text_add(&xml, "<?xml version=\"1.0\"?><All xmlns=\"x\">");
        for (size_t i = 0; i < HR_COUNT_OF(expected); i++) {
            is_encoded[i] = add_element(&random, &xml, &expected[i]);
        }
        hr_text_add(&xml, "</All>");
        struct hr_xml rest;
        struct hr_xml element;
        struct hr_text text = {0};
        assert_true(hr_xml_find(hr_xml_of(xml.data), "All", &rest));
        for (size_t i = 0; i < HR_COUNT_OF(expected); i++) {
            assert_true(hr_xml_next(&rest, "Name", &element));
            assert_ok(hr_xml_decode(element, &text));
            assert_string_equal(text.data, expected[i].data);
            assert_int_equal(hr_xml_has_attribute(element, "Encoded", "true"), is_encoded[i]);
            free(expected[i].data);
        }
        assert_false(hr_xml_next(&rest, "Name", &element));
        char *cut = strndup(xml.data, random_below(&random, xml.length));
        assert_false(hr_xml_find(hr_xml_of(cut), "All", &element));
        read_damaged(&random, &xml, &text);
        free(cut);
        free(xml.data);
        free(text.data);
    }
}

static void only_a_whole_number_is_one(void **state)
{
    (void)state;
    static const char *const bad[] = {"",          "<n/>",       "<n>-1</n>",
                                      "<n>1x</n>", "<n>1 2</n>", "<n>9223372036854775808</n>"};
    uint64_t number;
    for (size_t i = 0; i < HR_COUNT_OF(bad); i++) {
        assert_int_equal(hr_xml_read_number(hr_xml_of(bad[i]), "n", &number), -EPROTO);
    }
    assert_ok(hr_xml_read_number(hr_xml_of("<n> 9223372036854775807\n</n>"), "n", &number));
    assert_int_equal(number, INT64_MAX);
}

static void decoding_undoes_escaping(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    for (int round = 0; round < ROUNDS; round++) {
        char name[9] = "";
        for (uint64_t i = random_below(&random, sizeof name); i-- > 0;) {
            name[i] = (char)(1 + random_below(&random, 255));
        }
        struct hr_text text = {0};
        hr_url_add(&text, name, HR_ESCAPE_PATH);
        hr_text_add(&text, "+%4");
        assert_true(hr_url_decode(&text, round % 2 == 0));
        assert_memory_equal(text.data, name, strlen(name));
        assert_string_equal(text.data + strlen(name), round % 2 == 0 ? " %4" : "+%4");
        free(text.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elements_give_their_text_and_damage_gives_at_most_an_error),
        cmocka_unit_test(only_a_whole_number_is_one),
        cmocka_unit_test(decoding_undoes_escaping),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
