//! The names of languages. A model's files have only their codes, but a fine-tune's may name its own in full.

const NAMES: &str = "\
    afrikaans=af,albanian=sq,amharic=am,arabic=ar,armenian=hy,assamese=as,azerbaijani=az,bashkir=ba,basque=eu,\
    belarusian=be,bengali=bn,bosnian=bs,breton=br,bulgarian=bg,burmese=my,cantonese=yue,castilian=es,catalan=ca,\
    chinese=zh,croatian=hr,czech=cs,danish=da,dutch=nl,english=en,estonian=et,faroese=fo,finnish=fi,flemish=nl,\
    french=fr,galician=gl,georgian=ka,german=de,greek=el,gujarati=gu,haitian=ht,haitian creole=ht,hausa=ha,\
    hawaiian=haw,hebrew=he,hindi=hi,hungarian=hu,icelandic=is,indonesian=id,italian=it,japanese=ja,javanese=jw,\
    kannada=kn,kazakh=kk,khmer=km,korean=ko,lao=lo,latin=la,latvian=lv,letzeburgesch=lb,lingala=ln,lithuanian=lt,\
    luxembourgish=lb,macedonian=mk,malagasy=mg,malay=ms,malayalam=ml,maltese=mt,mandarin=zh,maori=mi,marathi=mr,\
    moldavian=ro,moldovan=ro,mongolian=mn,myanmar=my,nepali=ne,norwegian=no,nynorsk=nn,occitan=oc,panjabi=pa,\
    pashto=ps,persian=fa,polish=pl,portuguese=pt,punjabi=pa,pushto=ps,romanian=ro,russian=ru,sanskrit=sa,serbian=sr,\
    shona=sn,sindhi=sd,sinhala=si,sinhalese=si,slovak=sk,slovenian=sl,somali=so,spanish=es,sundanese=su,swahili=sw,\
    swedish=sv,tagalog=tl,tajik=tg,tamil=ta,tatar=tt,telugu=te,thai=th,tibetan=bo,turkish=tr,turkmen=tk,\
    ukrainian=uk,urdu=ur,uzbek=uz,valencian=ca,vietnamese=vi,welsh=cy,yiddish=yi,yoruba=yo";

/// The code of a language that is given by its code, its name or its token, in any case.
pub fn code_of(language: &str) -> String {
    let language = language.trim_start_matches("<|").trim_end_matches("|>").to_lowercase();
    let named = NAMES.split(',').filter_map(|entry| entry.split_once('=')).find(|&(name, _)| name == language);
    named.map_or(language, |(_, code)| code.into())
}
